"""Totals and events, for those who do not load a model."""
