"""Gives a model whose batch is fixed another batch size, or any.

Each value is either *shared* or *batched*. A shared value is the same for all samples, and stays
just what it was: even a Shape node goes on giving the sizes that the model was exported with. A
batched value has a `Layout`, which says where its samples lie. `proof` finds the layouts, and
`edits` makes the few changes that are needed where the two kinds meet.
"""
