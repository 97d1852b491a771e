"""Writes models and weight files, and builds new models."""
