"""The Cython core. Nothing here is public under this name."""
