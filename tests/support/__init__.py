"""Builders and comparisons that tests and benchmarks share."""
