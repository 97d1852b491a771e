"""Fixes or renames a model's dimensions."""

from copy import copy

from fastonnx.analysis.sizes import Dims, with_dims
from fastonnx.model.model import Model, require_model


def set_dims(model: Model, dims: Dims) -> Model:
    """Fix or rename dimensions wherever the model declares them.

    Args:
        dims: Maps a symbol, or an input's name and axis, to a size, a symbol, or None for
            unknown. An axis that has a symbol stands for that symbol everywhere.

    Raises:
        InvalidModelError: A symbol, input or axis does not exist, or an axis is already fixed
            at another size. A stored -1 counts as unknown.
    """
    require_model(model)
    return copy(with_dims(model, dims))
