"""Cuts a piece out of a model, or the model into parts."""
