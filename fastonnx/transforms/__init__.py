"""Understand, edit, cut and compare models. These work on the structure, not the weights."""

EXPORTS = {
    "Dataflow": "dataflow",
    "set_dims": "dims",
    "sort_nodes": "ordering",
    "translate": "translation",
}
