"""Checks what callers pass."""

from fastonnx.model.model import Model


def require_model(model: object) -> None:
    """Raise for a path or an onnx message, which the tools of other libraries take."""
    if not isinstance(model, Model):
        raise TypeError(
            f"this takes a fastonnx.Model, not a {type(model).__name__}; "
            "get one from fastonnx.load or fastonnx.interop.from_onnx"
        )
