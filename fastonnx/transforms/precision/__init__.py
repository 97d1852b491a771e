"""Moves a model between float32 and the half types."""
