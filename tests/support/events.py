"""Holds a stream's events against what `load` gives."""

import fastonnx
from fastonnx._core.records.encoder import encode
from fastonnx._core.wire.output import join

_MODEL_LISTS = {
    "function": "functions",
    "training_info": "training_info",
    "configuration": "configuration",
}
_GRAPH_LISTS = "node initializer sparse_initializer input output value_info quantization_annotation"
_SCALARS = "ir_version producer_name producer_version domain model_version doc_string"


def decode(data, size, **options):
    """Feed bytes to a `StreamDecoder` in chunks of one size, and return its events."""
    return decode_chunks((data[i : i + size] for i in range(0, len(data), size)), **options)


def decode_chunks(chunks, **options):
    decoder = fastonnx.StreamDecoder(**options)
    events = [event for chunk in chunks for event in decoder.feed(chunk)]
    decoder.close()
    return events


def values(events, kind):
    return [event.value for event in events if event.kind == kind]


def assert_as_loaded(events, model, *, places=True):
    """Assert that the events are the model's parts: their classes, all their bytes and places."""
    graph = model.graph
    lists = {kind: graph._get(kind) for kind in _GRAPH_LISTS.split()}
    lists |= {kind: model._get(name) for kind, name in _MODEL_LISTS.items()}
    for kind, records in lists.items():
        for ours, loaded in zip(values(events, kind), records, strict=True):
            assert type(ours) is type(loaded)
            assert join(encode(ours)) == join(encode(loaded))
            assert not places or ours._site()[1:] == loaded._site()[1:]
    scalars = {name: model._get(name) for name in _SCALARS.split()}
    scalars |= {f"graph_{name}": graph._get(name) for name in ("name", "doc_string")}
    for kind, expected in scalars.items():
        assert [None, *values(events, kind)][-1] == expected
    mappings = {"opset": model.opsets, "metadata": model.metadata, "graph_metadata": graph.metadata}
    for kind, expected in mappings.items():
        assert dict(values(events, kind)) == expected
    assert {event.kind for event in events} <= {*lists, *scalars, *mappings}
    offsets = [event.offset for event in events]
    assert offsets == sorted(set(offsets))
