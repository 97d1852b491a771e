"""Writes models: their bytes, the layout of their data files, and the replacing of files."""
