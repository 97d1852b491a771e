"""Stores the weights of a model in 4 or 8 bits."""
