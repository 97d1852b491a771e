"""Reads and writes files: models, their data files and weight files, local and remote."""
