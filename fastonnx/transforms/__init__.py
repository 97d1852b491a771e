"""Understand, edit, cut and compare models. These work on the structure, not the weights."""
