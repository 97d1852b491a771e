"""Facts about a model: its dataflow, its tensors and their statistics."""
