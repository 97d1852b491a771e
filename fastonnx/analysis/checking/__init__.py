"""Judges models: against the specification, and against what one consumer accepts."""
