"""`convert_opset`, and the IR version that goes with it."""

from copy import copy
from operator import index

from fastonnx._faults import Fault
from fastonnx._text import plural
from fastonnx.diagnostics import Code
from fastonnx.io.writing.ir_versions import (
    WITH_FREE_INITIALIZERS,
    ir_version_for,
    ir_version_for_opsets,
)
from fastonnx.model.model import Model, imports_of, require_model
from fastonnx.ops.versions import LATEST_OPSETS
from fastonnx.transforms.opsets.search import converted

_UNKNOWN = Fault(Code.UNKNOWN_OPSET, "there is no opset {version}; they run from 1 to {latest}")
_IN_THE_WAY = Fault(
    Code.UNSUPPORTED_FEATURE,
    "{count} cannot be converted to opset {version}:{lines}",
    "choose an opset nearer to the model's; where a size or an operand is not known, "
    "`fastonnx simplify` with --dim may fix it",
)


def convert_opset(model: Model, version: int) -> Model:
    """Return a model of any size that gives the same outputs at another version of the opset.

    An operator that the opset lacks is replaced by simpler ones, which may round differently. No
    large weight is read. The IR version becomes that of the opset, or what the contents need.

    Raises:
        UnsupportedError: Some nodes cannot be converted. The message lists each, with the reason.
    """
    require_model(model)
    if not 1 <= (version := index(version)) <= LATEST_OPSETS[""]:
        raise _UNKNOWN.error(version=version, latest=LATEST_OPSETS[""])
    imported = {opsets.get("", version) for opsets in imports_of(model)}
    if imported == {version}:
        return copy(model)
    converter, obstacles = converted(model, {"": version})
    if obstacles:
        count, lines = plural(len(obstacles), "node"), converter.describe(obstacles)
        raise _IN_THE_WAY.error(count=count, version=version, lines=lines)
    converter.rewriter.need(ir_version_for_opsets({"": version}))
    model = converter.rewriter.model()
    return at_lowest_ir_version(model) if version < max(imported) else model


def at_lowest_ir_version(model: Model) -> Model:
    """Return a model at the IR version that its opsets and its contents need, if that is lower."""
    lowest = max(WITH_FREE_INITIALIZERS, ir_version_for_opsets(model.opsets))
    if lowest < model.ir_version:
        lowest = max(lowest, ir_version_for(model, with_metadata=False))
    return model.replace(ir_version=lowest) if lowest < model.ir_version else model
