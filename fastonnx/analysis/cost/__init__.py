"""Counts the arithmetic and the memory of a model."""
