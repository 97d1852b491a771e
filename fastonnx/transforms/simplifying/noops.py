"""Bypasses the nodes whose output is one of their inputs, and omits inputs that do nothing."""

from fastonnx.ops.definitions import operators_with
from fastonnx.ops.elements import RANGES
from fastonnx.ops.traits import RESHAPES
from fastonnx.rewriting.rewriter import Rewriter
from fastonnx.rewriting.rules import apply_rules, rule
from fastonnx.rewriting.values import RuleNode, Value, is_filled_with
from fastonnx.transforms.simplifying.state import PassState

# The element that changes nothing, and the inputs where it may stand. Adding 0.0 would turn -0.0
# into 0.0, so only -0.0 is neutral in a sum.
_NEUTRAL = {
    "Add": (-0.0, (1, 0)),
    "Sub": (0.0, (1,)),
    "Mul": (1, (1, 0)),
    "Div": (1, (1,)),
    "And": (1, (1, 0)),
    "Or": (0, (1, 0)),
}


def _keeps_shape(n: RuleNode, value: Value) -> bool:
    shape = value.shape
    return shape is not None and shape == n.result.shape


@rule("Identity", "Concat", "Sum", "Mean", "Min", "Max")
def _only_input(n: RuleNode) -> bool:
    return n.input_at(1) is None and n.replace_with(n.input_at(0))


@rule(*operators_with(RESHAPES) - {"Identity"}, "Expand", "Tile")
def _same_shape(n: RuleNode) -> bool:
    source = n.input_at(0)
    return _keeps_shape(n, source) and n.replace_with(source)


@rule("Split")
def _one_part(n: RuleNode) -> bool:
    return len(n.results) == 1 and n.replace_with(n.input)


@rule("Cast", "CastLike")
def _same_type(n: RuleNode) -> bool:
    source, to = n.input, n.to if n.operator == "Cast" else n.target_type.dtype
    return bool(to) and source.dtype == to and n.replace_with(source)


@rule("Dropout")
def _not_training(n: RuleNode) -> bool:
    trains = n.training_mode or n.is_test == 0
    return not trains and not any(mask.is_read for mask in n.results[1:]) and n.replace_with(n.data)


@rule("Transpose")
def _same_order(n: RuleNode) -> bool:
    if perm := n.perm:
        return perm == tuple(range(len(perm))) and n.replace_with(n.data)
    shape = n.data.shape
    return shape is not None and len(shape) < 2 and n.replace_with(n.data)


@rule("Slice")
def _whole_slice(n: RuleNode) -> bool:
    source = n.data
    return _keeps_shape(n, source) and all(s > 0 for s in n.steps or ()) and n.replace_with(source)


@rule("Pad")
def _no_padding(n: RuleNode) -> bool:
    return not any(n.pads) and n.replace_with(n.data)


@rule("Where")
def _one_choice(n: RuleNode) -> bool:
    """A Where of floats stays, since onnxruntime's turns some -0.0 into 0.0."""
    choices = set(n.condition.integers or ())
    if len(choices) != 1 or n.X.dtype not in RANGES:
        return False
    chosen = n.X if choices.pop() else n.Y
    return _keeps_shape(n, chosen) and n.replace_with(chosen)


@rule(*_NEUTRAL, needs_constant=True)
def _neutral_operand(n: RuleNode) -> bool:
    element, positions = _NEUTRAL[n.operator]
    for position in positions:
        tensor = n.constant_at(position)
        if tensor is not None and is_filled_with(n.rewriter, tensor, element):
            other = n.input_at(1 - position)
            return (not tensor.shape or _keeps_shape(n, other)) and n.replace_with(other)
    return False


def _is_zeros(value: Value) -> bool:
    if mover := value.made_by("Slice", "Expand", "Split"):
        value = mover.input_at(0)
    if filler := value.made_by("ConstantOfShape"):
        return filler.value is None or is_filled_with(value.rewriter, filler.value, 0.0)
    return is_filled_with(value.rewriter, value.constant, 0.0)


@rule("RNN", "GRU", "LSTM")
def _zero_states(n: RuleNode) -> bool:
    """A recurrence starts from zeros anyway, and exporters spend several nodes on making them."""
    states = {name: n.input_named(name) for name in ("initial_h", "initial_c")}
    zeros = [name for name, state in states.items() if state and _is_zeros(state)]
    return bool(zeros) and n.update(**dict.fromkeys(zeros))


RULES = [
    *(_only_input, _same_shape, _one_part, _same_type, _not_training, _same_order),
    *(_whole_slice, _no_padding, _one_choice, _neutral_operand, _zero_states),
]


def run(rewriter: Rewriter, state: PassState) -> int:
    """Bypass each such node."""
    return apply_rules(rewriter, RULES, sweep=False)
