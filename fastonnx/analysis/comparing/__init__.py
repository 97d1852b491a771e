"""Compares two models by meaning."""
