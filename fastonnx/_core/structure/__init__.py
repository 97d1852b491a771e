"""The pass that checks a model's bytes, and the structure that it leaves."""
