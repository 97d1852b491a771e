"""Finds the places where a graph has the nodes of a pattern, and says why it has none."""

from libc.stdint cimport int32_t

from fastonnx._core.graph.index cimport (
    HAS_REFERENCES, HOLDS_GRAPHS, IS_OUTPUT, REMOVED, Editor, NodeEntry, Operator,
)

from array import array
from collections import namedtuple

from fastonnx._core.graph.bodies import label, node_path
from fastonnx._core.records.tensor import Tensor
from fastonnx._text import abridged, printable, quote
from fastonnx.model.sparse import SparseTensor, as_array
from fastonnx.ops.view import NotConstant
from fastonnx.rewriting.literals import converted
from fastonnx.rewriting.patterns import Variable, trimmed

# The checks of a node, in their order.
_FORM, _ATTRIBUTES, _ATTRIBUTE_VALUES, _WIRING, _NEIGHBOR, _WHOLE = range(6)

_MAX_SETTING = 4096  # elements
_MAX_SHOWN = 60  # characters of an attribute


# A match, in the editor's numbers and the pattern's order. An input is 0 if it is left out or lies
# in an attribute. `variables` has what each stands for, and the node that has it.
Found = namedtuple("Found", "nodes inputs results variables")


class _Miss(Exception):
    """Why a node does not fit: the check that failed, a text, and the details to put into it.

    A list among the details holds a value, whose name is looked up only if the text is shown.
    """


cdef class Matcher:
    """Looks for patterns in one model, and remembers the attempt that came furthest.

    Attributes:
        has_matched: Whether it has found any match.
    """

    cdef readonly bint has_matched
    cdef object _rewriter
    cdef Editor _editor
    cdef int32_t _first_added
    cdef dict _equal  # by a pattern's constant and a value
    cdef tuple _furthest, _nearest

    def __init__(self, rewriter):
        self._rewriter, self._editor = rewriter, rewriter.editor
        self._first_added, self._equal, self._furthest = self._editor.node_count, {}, (0, 0)

    def matches(self, pattern, root):
        """Yield each match from a root. None has an inner value that is read outside it."""
        cdef list nodes, steps = pattern.steps, pending = [({0: 0}, [root])]
        while pending:
            known, nodes = pending.pop()
            step, following = steps[len(nodes) - 1], []
            try:
                inputs = self._fitting_inputs(step, nodes, known)
            except _Miss as miss:
                self._note(nodes, miss)
                continue
            for order in step.orders:
                bound = dict(known)
                try:
                    self._bind(pattern, bound, order, inputs, "input")
                    outputs = self._editor.outputs(nodes[-1])[: len(step.outputs)]
                    self._bind(pattern, bound, step.outputs, outputs, "output")
                    if len(nodes) < len(steps):
                        ways = self._ways(steps[len(nodes)], bound, nodes)
                        following += [(dict(bound), [*nodes, way]) for way in ways]
                        continue
                    match = self._closed(pattern, bound, nodes)
                except _Miss as miss:
                    self._note(nodes, miss)
                else:
                    self.has_matched = True
                    yield match
            pending += reversed(following)

    def explanation(self, pattern):
        """Say which node came nearest to a match, and why it failed."""
        if self._nearest is None:
            return f"the model has no {printable(pattern.steps[0].operator)} node"
        root, node, (_, reason, *details) = self._nearest
        shown = [
            quote(self._editor.name(detail[0])) if isinstance(detail, list) else detail
            for detail in details
        ]
        culprit = "it" if node == root else self._describe(node)
        return f"{self._describe(root)} came nearest, but {culprit} {reason.format(*shown)}"

    def _describe(self, node):
        return f"{label(self._editor, node)} at {node_path(self._editor, node)}"

    cdef _note(self, list nodes, miss):
        if (progress := (len(nodes), miss.args[0])) > self._furthest:
            self._furthest, self._nearest = progress, (nodes[0], nodes[-1], miss.args)

    cdef list _ways(self, step, dict bound, list taken):
        """Return the nodes that may be a step's."""
        cdef Editor editor = self._editor
        cdef const NodeEntry* entry
        via, ways = bound[step.via], []
        for node, _ in editor.uses(via) if step.is_reader else [(editor.value(via).producer, 0)]:
            if node >= 0 and node not in taken:
                entry = editor.entry(node)
                operator = <Operator>editor.operators[entry.operator]
                if not entry.flags & IS_OUTPUT and operator.id == step.operator:
                    ways.append(node)
        if ways:
            return ways
        verb = "reads" if step.is_reader else "makes"
        raise _Miss(_NEIGHBOR, "has {}, and no {} {} that", [via], step.operator, verb)

    cdef list _fitting_inputs(self, step, list nodes, dict bound):
        """Check all of a node but its wiring. Return its inputs, without those read as settings."""
        cdef Editor editor = self._editor
        cdef int32_t node = nodes[-1]
        cdef NodeEntry entry = editor.entry(node)[0]
        if entry.flags & REMOVED or node >= self._first_added:
            raise _Miss(_FORM, "has been replaced")
        if entry.body != editor.entry(nodes[0]).body:
            raise _Miss(_FORM, "lies in another graph")
        if entry.flags & HAS_REFERENCES:
            raise _Miss(_FORM, "takes an attribute from its function's caller")
        if (<Operator>editor.operators[entry.operator]).overload or entry.flags & HOLDS_GRAPHS:
            raise _Miss(_FORM, "has an overload or a subgraph")
        if step.counts_outputs:
            outputs = editor.outputs(node)  # a Split makes a part for an unnamed output too
            if len(outputs if step.operator == "Split" else trimmed(outputs)) > len(step.outputs):
                raise _Miss(_FORM, "has {} outputs", len(outputs))
        inputs, attributes, places = editor.inputs(node), editor.attributes(node), step.places
        if not (attributes or step.attributes or step.whole or (places and places.settings)):
            return trimmed(inputs)
        given = {name: attribute.value for name, attribute in attributes.items()}
        if places:
            given = places.defaults | {places.renamed.get(k, k): v for k, v in given.items()}
            wired = step.orders[0]
            for name in places.settings:
                at = places.positions.get(name, len(inputs))
                if at < len(inputs) and inputs[at] and not (at < len(wired) and wired[at]):
                    tensor = editor.constant(inputs[at])
                    try:
                        if not isinstance(tensor, Tensor) or tensor.size > _MAX_SETTING:
                            raise NotConstant(name)
                        given[name] = places.as_setting(name, tensor.numpy().ravel().tolist())
                    except NotConstant:
                        raise _Miss(_ATTRIBUTES, "takes {} from no constant", name) from None
                    inputs[at] = 0
        self._bind_attributes(step, node, bound, given)
        return trimmed(inputs)

    cdef _bind_attributes(self, step, node, dict bound, dict given):
        pairs = [(name, wanted, given.pop(name, None)) for name, wanted in step.attributes.items()]
        if step.whole:
            pairs.append(("attributes", step.whole, given))
        elif given:
            name, actual = next(iter(given.items()))
            raise _Miss(
                _ATTRIBUTES, "has {}={}, which the pattern leaves out", *_shown(name, actual)
            )
        for name, stated, actual in pairs:
            wanted = stated
            if isinstance(stated, Variable):
                wanted = bound.setdefault(stated, (actual, node))[0]
            if wanted is not actual and not _same(wanted, actual):
                raise _Miss(
                    _ATTRIBUTE_VALUES, "has {}={}, and not {}", *_shown(name, actual, wanted)
                )

    cdef _bind(self, pattern, dict bound, own, list values, str side):
        cdef dict constants = pattern.constants
        cdef Py_ssize_t position
        for position in range(max(len(own), len(values))):
            wanted = own[position] if position < len(own) else 0
            value = values[position] if position < len(values) else 0
            if wanted in constants:
                if self._equals(constants[wanted], value):
                    continue
                reason = "has {0} {1} other than the pattern's constant"
            elif wanted and not value and wanted not in pattern.optional:
                reason = "lacks {0} {1}; a parameter that defaults to None may be left out"
            elif bound.setdefault(wanted, value) == value:
                continue
            elif wanted:
                reason = "has {2} as {0} {1}, where the pattern repeats another value"
            else:
                reason = "has {2} as {0} {1}, where the pattern has none"
            raise _Miss(_WIRING, reason, side, position, [value])

    cdef bint _equals(self, wanted, value) except -1:
        if (wanted, value) not in self._equal:
            tensor = self._editor.constant(value) if value else None
            self._equal[wanted, value] = _same(wanted, tensor)
        return self._equal[wanted, value]

    cdef _closed(self, pattern, dict bound, list nodes):
        editor = self._editor
        inputs = [bound.get(value, 0) for value in pattern.inputs.values()]
        made = [bound[value] for value in pattern.results]
        variables = {key: entry for key, entry in bound.items() if type(key) is Variable}
        for variable, (setting, _) in variables.items():
            if variable.is_value and (
                pattern.inputs[variable.name] in bound
                or (setting is None and variable.name not in pattern.parameters.optional)
            ):
                raise _Miss(_WHOLE, "has no input for the parameter {}", variable.name)
        for node in nodes:
            for value in filter(None, editor.outputs(node)):
                if value in inputs:
                    raise _Miss(_WHOLE, "would need {} both as input and inside", [value])
                for reader, _ in () if value in made else editor.uses(value):
                    if reader not in nodes:
                        reason = "is in a match whose inner value {} is also read outside it"
                        raise _Miss(_WHOLE, reason, [value])
        body = editor.body(nodes[0])
        for value in filter(None, inputs):
            if body.parent and editor.find(body, editor.name(value)) != value:
                raise _Miss(_WHOLE, "reads {}, which another value hides", [value])
            if len(made) > 1 and self._rewriter.ancestry(body).needed(value, nodes):
                raise _Miss(_WHOLE, "is in a match that feeds its own input {}", [value])
        return Found([nodes[at] for at in pattern.order], inputs, made, variables)


def _shown(name, *values):
    return [printable(name), *(printable(abridged(_text(value), _MAX_SHOWN)) for value in values)]


def _text(value):
    if isinstance(value, float):
        return f"{value:.7g}"
    return repr(list(value) if isinstance(value, tuple) else value)


def _same(wanted, given):
    """Compare what a pattern has with an attribute's value or a constant, as that stores it."""
    if isinstance(wanted, (Tensor, SparseTensor)):
        if not isinstance(given, (Tensor, SparseTensor)) or wanted.shape != given.shape:
            return False
        try:
            a, b = as_array(converted(wanted, given.dtype)), as_array(given)
        except (TypeError, ValueError):  # the constant's type cannot hold it
            return False
        if not ((a == b) | ((a != a) & (b != b))).all():
            return False
        # `==` has taken -0.0 for 0.0, so the zeros are compared again by their bits.
        return a.dtype == object or bool(a[a == 0].tobytes() == b[a == 0].tobytes())
    if isinstance(wanted, tuple) and isinstance(given, tuple):
        return len(wanted) == len(given) and all(map(_same, wanted, given))
    if isinstance(wanted, float) and isinstance(given, float):
        return wanted.hex() == given.hex() or _as_float32(wanted) == given.hex()
    return bool(wanted == given)


def _as_float32(number):
    return float(array("f", [number])[0]).hex()
