"""Fixes or renames a model's dimensions."""

from collections.abc import Sequence

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.walk import find_all
from fastonnx._core.shapes.constraints import is_exact
from fastonnx.analysis.shapes import inferred
from fastonnx.analysis.sizes import Dims, with_dims
from fastonnx.model.model import Model, require_model
from fastonnx.model.types import TensorType
from fastonnx.model.value_info import ValueInfo
from fastonnx.rewriting.declaring import Redeclaration


def set_dims(model: Model, dims: Dims) -> Model:
    """Fix or rename dimensions wherever the model declares them.

    A declared formula, such as `past + seq`, is worked out unless it is given a size of its own.
    A declared shape that the new sizes contradict is replaced by the one that is inferred.

    Args:
        dims: Maps a symbol, or an input's name and axis, to a size, a symbol, or None for
            unknown. An axis that has a symbol stands for that symbol everywhere.

    Raises:
        InvalidModelError: A symbol, input or axis does not exist, or an axis is already fixed
            at another size. A stored -1 counts as unknown.
    """
    require_model(model)
    sized = with_dims(model, dims)
    facts = inferred(Index(sized))
    pairs = zip(find_all(sized, "ValueInfo"), find_all(model, "ValueInfo"), strict=True)
    before = {id(new): old.shape for new, old in pairs if new is not old}

    def corrected(value: int, info: ValueInfo) -> ValueInfo:
        if value not in facts.contradicted and id(info) not in before:
            return info
        fact, shape = facts.fact(value), info.shape
        if fact.hinted or fact.shape is None or shape is None or facts.index.is_input(value):
            return info
        if not isinstance(info.type, TensorType):
            return info
        proved = [facts.speller.axis(size) if is_exact(size) else None for size in fact.shape]
        if value in facts.contradicted or len(shape) != len(proved):
            return info.replace(shape=proved)
        # Exporters declare false formulas, so what one comes to yields to what is proved.
        axes = zip(before[id(info)] or (), shape, proved, strict=True)
        return info.replace(
            shape=[
                true if true is not None and was != new and was not in dims else new
                for was, new, true in axes
            ]
        )

    def change(body: Body, infos: Sequence[ValueInfo]) -> list[ValueInfo]:
        found = ((facts.index.find(body, info.name), info) for info in infos)
        return [corrected(v, info) if facts.index.is_defined(v) else info for v, info in found]

    return Redeclaration(facts, change).redeclared()
