"""Writes models and weight files, and builds new models."""

EXPORTS = {
    "FunctionBuilder": "builder",
    "GraphBuilder": "builder",
    "attach_weights": "weights",
    "load_weights": "weight_files",
    "save": "saving",
    "save_weights": "weight_files",
    "split_weights": "weights",
    "to_bytes": "saving",
}
