"""Answers the names that onnx's messages have with ours."""

_EVERYWHERE = {"metadata_props": "metadata", "SerializeToString": "fastonnx.to_bytes(model)"}
_OPSETS = {"opset_import": "opsets"}
_ENDS = {"input": "inputs", "output": "outputs"}
_OUR_WORDS = {
    "Model": _OPSETS | {"configuration": "configurations"},
    "Graph": _ENDS
    | {"node": "nodes", "initializer": "initializers", "sparse_initializer": "sparse_initializers"}
    | {"quantization_annotation": "quantization_annotations"},
    "Function": _ENDS
    | _OPSETS
    | {"node": "nodes", "attribute": "attribute_names", "attribute_proto": "attribute_defaults"},
    "Node": _ENDS | {"attribute": "attributes"},
    "Attribute": dict.fromkeys("f i s t g floats ints strings tensors graphs".split(), "value"),  # noqa: SIM905
    "Tensor": {"dims": "shape", "data_type": "dtype", "raw_data": "tobytes()"}
    | dict.fromkeys(["float_data", "int32_data", "int64_data"], "numpy()")
    | dict.fromkeys(["external_data", "data_location"], "external"),
    "Type": {"tensor_type": "dtype and shape", "elem_type": "dtype"},
}


def missing(record: object, message: str, name: str) -> AttributeError:
    """Return the error for an attribute that a record does not have."""
    ours = _OUR_WORDS.get(message, {}).get(name) or _EVERYWHERE.get(name)
    advice = f"; that is onnx's word, and here it is {ours}" if ours else ""
    text = f"{type(record).__name__!r} object has no attribute {name!r}{advice}"
    return AttributeError(text) if ours else AttributeError(text, name=name, obj=record)
