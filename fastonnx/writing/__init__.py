"""Writes models and weight files, and builds new models."""

EXPORTS = {
    "GraphBuilder": "builder",
    "save": "saving",
    "to_bytes": "saving",
}
