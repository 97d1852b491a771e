"""Chooses which nodes go together when a model is cut."""
