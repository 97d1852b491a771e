"""Understand, edit, cut and compare models. These work on the structure, not the weights."""

EXPORTS = {
    "Change": "changes",
    "Dataflow": "dataflow",
    "Diff": "changes",
    "Part": "partitioning",
    "TranslationContext": "translation",
    "add_outputs": "extraction",
    "assign_by_device": "assignments",
    "assign_by_weight": "assignments",
    "diff": "comparison",
    "extract": "extraction",
    "partition": "partitioning",
    "rename_values": "renaming",
    "rewrite": "rewriting",
    "set_dims": "dims",
    "sort_nodes": "ordering",
    "translate": "translation",
}
