"""Lowers a model to another library's operations."""
