"""`retarget`, which brings a model into a profile."""
