"""Builds models, and makes changed copies of them."""
