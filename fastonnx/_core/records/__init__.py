"""The records over a structure, and their way back to bytes."""
