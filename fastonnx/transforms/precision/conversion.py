"""Changes the float type of a model's weights, nodes and declarations."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, get_args

from fastonnx._core.graph.bodies import default_opset
from fastonnx._core.records.node import Node
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.dtypes import DataType, as_data_type
from fastonnx._faults import Fault, bounded_depth
from fastonnx.diagnostics import Code
from fastonnx.model.model import Model, imports_of, require_model
from fastonnx.model.types import ShapedType, Type
from fastonnx.ops.versions import DATA_TYPE_IR_VERSIONS, LATEST_OPSETS
from fastonnx.rewriting.constants import add_constant, constant_attribute
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.transforms.keeping import require_keep
from fastonnx.transforms.precision.accuracy import Accuracy
from fastonnx.transforms.precision.casts import spare_casts
from fastonnx.transforms.precision.constants import UnfitConstants
from fastonnx.transforms.precision.element_types import ElementTypes
from fastonnx.transforms.precision.runtime_faults import (
    avoid_mixed_layer_norms,
    avoid_runtime_faults,
)
from fastonnx.transforms.precision.steps import SMALL, FloatStep, FloatSteps, Read, setting
from fastonnx.transforms.precision.tensors import OnOverflow, TensorConverter

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

PRECISIONS = {DataType.FLOAT16: "float16", DataType.BFLOAT16: "bfloat16", DataType.FLOAT: "float32"}
_FIRST_OPSETS = {DataType.FLOAT16: 6, DataType.BFLOAT16: 13, DataType.FLOAT: 6}  # of Cast

_OLD_OPSET = Fault(
    Code.UNSUPPORTED_DTYPE,
    "a change to {dtype} needs opset {needed} or later, and the model has opset {opset}",
    "convert it first, with interop.convert_opset or `fastonnx convert --opset {needed}`",
)
_NEW_OPSET = Fault(
    Code.UNKNOWN_OPSET, "the types that opset {opset} allows are not known", "upgrade fastonnx"
)
_TRAINING = Fault(
    Code.UNSUPPORTED_FEATURE,
    "the precision of a model with training graphs cannot be changed",
    "drop them with model.replace(training_info=())",
)


def set_precision(
    model: Model,
    dtype: int | DTypeLike,
    *,
    keep_io: bool = True,
    keep: Callable[[Node], object] | None = None,
    on_overflow: OnOverflow = "keep",
    samples: Iterable[Mapping[str, Any]] | None = None,
    max_error: float | None = None,
) -> Model:
    """Return a model that stores and computes its floats as float16, bfloat16 or float32.

    What a half would spoil stays in float32, with Casts around it. Each weight is read here, to
    see whether it fits. It is converted only when it is read again. Both go a piece at a time.

    Args:
        keep_io: The model's inputs and outputs keep their types.
        keep: A node for which it returns true is left in float32; or as it is, on the way back.
        on_overflow: For a constant with a finite value that does not fit: "keep" leaves it and its
            nodes in float32. "clamp" clamps the value, "warn" also names the tensor, and "error"
            raises; these three act when the converted weight is read.
        samples: Feeds like those that the model will get, read once. It is run on them in
            onnxruntime, and what would overflow or vanish in a half stays in float32.
        max_error: A bound on each output's relative error, over `samples` or else seeded feeds.
            As few bytes as meet it stay in float32. The search takes about 35 runs.

    Raises:
        UnsupportedError: With `bound-not-met`, if no model with halves meets `max_error`.
    """
    require_model(model)
    target = as_data_type(dtype)
    if target not in PRECISIONS:
        raise ValueError(f"the precision is float16, bfloat16 or float32, not {target}")
    if on_overflow not in get_args(OnOverflow):
        raise ValueError(f'on_overflow is "keep", "warn", "clamp" or "error", not {on_overflow!r}')
    require_keep(keep)
    _require_support(model, target)
    if max_error is not None:
        from fastonnx.running.bounding import require_bound

        require_bound(max_error)
    is_measured = target is not DataType.FLOAT and (samples is not None or max_error is not None)
    # One half type becomes the other by way of float32.
    changes = [(source, DataType.FLOAT) for source in PRECISIONS if source.bitwidth == 16]
    rewriter, types, untyped = Rewriter(model), None, 0
    for source, to in *changes, (DataType.FLOAT, target):
        if source is target and not is_measured:  # measuring also judges the halves that exist
            continue
        types = types or ElementTypes(rewriter.editor)
        if source in types.dtypes:
            with bounded_depth():
                steps = FloatSteps(
                    rewriter.editor, types, source, to, keep_io, keep if to is target else None
                )
            unfit = None if to is DataType.FLOAT else UnfitConstants(steps, on_overflow)
            if unfit and is_measured:
                from fastonnx.transforms.precision.measured import keep_measured

                convert = partial(_trial, model, steps, unfit, on_overflow)
                keep_measured(model, steps, unfit, samples, max_error, convert)
            model = _converted(rewriter, steps, unfit, on_overflow)
            if unfit and keep_io:
                _warn_of_listed_weights(steps)
            untyped = len(steps.untyped)
            if source is not DataType.FLOAT:
                rewriter, types = Rewriter(model), None
    if untyped:
        warnings.warn(
            f"{untyped:,} of the nodes keep their precision, since the types that they read are "
            "unknown; declare the outputs of custom operators in value_info",
            stacklevel=2,
        )
    return copy(model)


def _converted(
    rewriter: Rewriter, steps: FloatSteps, unfit: UnfitConstants | None, on_overflow: OnOverflow
) -> Model:
    """Mark the steps that the rules keep in float32, and convert the others."""
    if unfit:
        avoid_runtime_faults(steps)
        (rules := Accuracy(steps, unfit)).apply()
        spare_casts(steps, rules)
        avoid_mixed_layer_norms(steps)
    return _Conversion(rewriter, steps, unfit, TensorConverter(steps.target, on_overflow)).model()


def _trial(
    model: Model, steps: FloatSteps, unfit: UnfitConstants, on_overflow: OnOverflow
) -> Model:
    """Convert on a new rewriter, which numbers nodes and values as that of `steps` does."""
    return _converted(Rewriter(model), steps, unfit, on_overflow)


def _warn_of_listed_weights(steps: FloatSteps) -> None:
    defaults = [steps.index.weight(step.outputs[0]) for step in steps.of(("input",))]
    sizes = [tensor.size for tensor in defaults if isinstance(tensor, Tensor)]
    if sum(sizes) >= SMALL:
        warnings.warn(
            f"{len(sizes):,} of the initializers stay in float32, since they are also inputs that "
            "a caller may feed; remove them from the graph's inputs, or change the types of all "
            "inputs and outputs with keep_io=False or --no-keep-io",
            stacklevel=3,
        )


def _require_support(model: Model, target: DataType) -> None:
    needed = _FIRST_OPSETS[target]
    for opsets in imports_of(model):
        opset = opsets.get("", needed)
        if opset < needed:
            raise _OLD_OPSET.error(dtype=PRECISIONS[target], needed=needed, opset=opset)
        if opset > LATEST_OPSETS[""]:
            raise _NEW_OPSET.error(opset=opset)
    if model.training_info:
        raise _TRAINING.error()


class _Conversion:
    """Carries out the steps. A value gets at most one Cast, which all its readers share."""

    def __init__(
        self,
        rewriter: Rewriter,
        steps: FloatSteps,
        unfit: UnfitConstants | None,
        converter: TensorConverter,
    ) -> None:
        self._rewriter, self._editor = rewriter, rewriter.editor
        self._steps, self._converter = steps, converter
        self._masks = unfit.masks if unfit else set()
        self._unstorable = unfit.unstorable if unfit else set()
        self._moving = [step for step in steps.all if not step.keeps_dtype]
        self._changed = {value for step in self._moving for value in step.outputs}
        # A step that computes in float32 for accuracy can still have its weights stored as halves.
        unforced = (step for step in filter(steps.reads_weight, steps.all) if not step.is_forced)
        self._takes_widened = {read for step in unforced for read in step.reads}

    def model(self) -> Model:
        editor, steps = self._editor, self._steps
        for value in steps.roots:
            editor.remove_node(editor.producer(value) or 0)
        reads = self._reads()
        for value in steps.constants:
            if self._is_stored_anew(value, reads[value]):
                self._changed.add(value)
        output_types = self._output_types()
        for value, own in reads.items():
            self._supply(value, own)
        for step in steps.all:
            # A CastLike that keeps its type becomes a Cast, since its second input may change.
            if step.attribute and (
                not step.keeps_dtype or editor.operator(step.node).id == "CastLike"
            ):
                self._retype_node(step)
        for value in sorted(self._changed):
            if tensor := steps.constants.get(value) or editor.weight(value):
                self._retype_weight(value, tensor)
        if steps.target is DataType.BFLOAT16:
            self._rewriter.need(DATA_TYPE_IR_VERSIONS[DataType.BFLOAT16])
        # Every changed type is stated here, so the rewriter need not infer any.
        return self._rewriter.model(types=self._declarations(), output_types=output_types)

    def _reads(self) -> dict[int, dict[Read, int | None]]:
        """Return the type that each read of a value needs; None for any.

        A value is left out if it changes together with all its readers, as most do.
        """
        steps, uses = self._steps, self._editor.uses
        counts = Counter(chain.from_iterable([step.inputs for step in self._moving]))
        uncast = self._changed.difference(steps.roots.values())
        inner = {value for value in uncast if counts[value] == len(uses(value))}
        needs: dict[int, dict[Read, int | None]] = defaultdict(dict)
        for value in sorted({*(self._changed - inner), *steps.constants, *steps.roots}):
            own = needs[steps.roots.get(value, value)]
            for read in uses(value):
                own[read] = None if read in steps.indifferent else steps.dtypes[value]
        for step in self._moving:
            if not inner.issuperset(step.inputs):
                for read, value in zip(step.reads, step.inputs, strict=True):
                    if value not in inner:
                        needs[value][read] = steps.target
        return needs

    def _is_stored_anew(self, value: int, reads: dict[Read, int | None]) -> bool:
        steps = self._steps
        kept = [read for read, dtype in reads.items() if dtype == steps.source]
        if value in self._unstorable:
            return False
        return not kept or (value in steps.weights and self._takes_widened.issuperset(kept))

    def _convert(self, tensor: Any, value: int) -> Any:
        return self._converter(tensor, self._editor.name(value), is_mask=value in self._masks)

    def _supply(self, value: int, reads: dict[Read, int | None]) -> None:
        own = self._steps.target if value in self._changed else self._steps.dtypes[value]
        versions = {own: value, None: value}
        for (node, position), dtype in reads.items():
            if dtype not in versions:
                versions[dtype] = self._version(value, DataType(dtype or 0))
            self._editor.set_input(node, position, versions[dtype])

    def _version(self, value: int, dtype: DataType) -> int:
        """Add a Cast of a value, or a copy of a small constant."""
        editor, steps = self._editor, self._steps
        body, old = editor.owner(value), editor.name(value)
        name = editor.fresh(f"{old}_{PRECISIONS[dtype]}")
        editor.add_opset("", default_opset(editor, _FIRST_OPSETS[DataType.BFLOAT16]))
        body.opsets.setdefault("", editor.main.opsets[""])
        tensor = steps.constants.get(value)
        is_copied = value not in steps.weights and value not in self._unstorable
        if isinstance(tensor, Tensor) and is_copied:
            return add_constant(editor, body, name, self._convert(tensor, value).replace(name=name))
        return self._rewriter.add_node(body, "Cast", [value], name, to=int(dtype))

    def _retype_node(self, step: FloatStep) -> None:
        editor, steps = self._editor, self._steps
        record, inputs = editor.record(step.node), editor.inputs(step.node)
        op_type = record.op_type
        if op_type == "CastLike":
            op_type, inputs = "Cast", inputs[:1]
        if step.attribute == "value":
            zero = Tensor.from_bytes(bytes(4), DataType.FLOAT, (1,))
            fill = setting(editor, step.node, "value", zero)
            attributes = _with(record, "value", self._convert(fill, step.outputs[0]))
        else:
            attributes = _with(
                record, step.attribute, int(steps.source if step.keeps_dtype else steps.target)
            )
        self._rewriter.rewrite(step.node, inputs, op_type=op_type, attributes=attributes)

    def _retype_weight(self, value: int, tensor: Any) -> None:
        editor = self._editor
        body, name, node = editor.owner(value), editor.name(value), editor.producer(value)
        tensor = self._convert(tensor, value)
        if node is None:
            editor.add_weight(body, name, tensor)
            return
        record, key = editor.record(node), constant_attribute(tensor)
        is_tensor = key in record.attributes  # else it held plain floats
        attributes = _with(record, key, tensor) if is_tensor else {key: tensor}
        self._rewriter.rewrite(node, [], attributes=attributes)

    def _declarations(self) -> dict[int, Type]:
        editor = self._editor
        types: dict[int, Type] = {}
        for body in editor.bodies:
            infos = body.record.value_info
            declared = zip(editor.described(body, infos), infos, strict=True)
            for value, info in *body.inputs.values(), *declared:
                if value in self._changed and value not in types and (new := self._retyped(info)):
                    types[value] = new
        return types

    def _output_types(self) -> dict[int, Type]:
        changed = {read for step in self._moving for read in step.ends}
        return {
            node: new
            for body in self._editor.bodies
            for node, info in body.outputs.items()
            if (node, 0) in changed and (new := self._retyped(info))
        }

    def _retyped(self, info: Any) -> Type | None:
        old = info and info.type
        return old.replace(dtype=self._steps.target) if isinstance(old, ShapedType) else None


def _with(node: Node, name: str, value: object) -> dict[str, Any]:
    """Return a node's attributes with another value for one."""
    old = node.attributes.get(name)
    new = value if old is None else old.replace(value=value)
    return {**node.attributes, name: new}
