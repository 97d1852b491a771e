"""Opens models, from wherever their bytes are."""
