"""Which functions call which, and what a function's attribute references stand for in one call.

The opsets of a function's body are `Body.opsets`, and are the same in every call.
"""

from collections.abc import Container, Iterable, Mapping

from fastonnx._core.graph.index import Body, Index
from fastonnx._core.records.attribute import Attribute

Arguments = Mapping[str, Attribute]


class CallGraph:
    """The calls between a model's functions. Make a new one after an edit."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._calls: dict[Body, dict[Body, list[int]]] = {}

    def calls(self, body: Body) -> dict[Body, list[int]]:
        """Return the calling nodes of a body and its subgraphs, by the function that they call."""
        if body not in self._calls:
            index, calls = self._index, self._calls.setdefault(body, {})
            for node in index.with_nested(index.nodes(body)) if index.functions else ():
                if callee := index.operator(node).callee:
                    calls.setdefault(callee, []).append(node)
        return self._calls[body]

    def callers(self) -> dict[Body, list[int]]:
        """Return the nodes anywhere in the model that call each function."""
        callers: dict[Body, list[int]] = {}
        for body in self._index.bodies:
            for function, nodes in self.calls(body).items() if body.control_flow_node < 0 else ():
                callers.setdefault(function, []).extend(nodes)
        return callers

    def reached(self, functions: Iterable[Body], known: Container[object] = ()) -> set[Body]:
        """Return some functions and all that they call, without those known and their callees."""
        reached: set[Body] = set()
        pending = list(functions)
        while pending:
            if (function := pending.pop()) not in reached and function not in known:
                reached.add(function)
                pending += self.calls(function)
        return reached

    def with_callers(self, functions: Iterable[Body]) -> set[Body]:
        """Return some functions and all that lead to them, apart from recursive ones."""
        leading = set(functions)
        for function in self.callees_first():
            if not leading.isdisjoint(self.calls(function)):
                leading.add(function)
        return leading

    def used(self) -> set[Body]:
        """Return the functions that a run may reach."""
        index = self._index
        graphs = (
            body for body in index.bodies if body.control_flow_node < 0 and not body.is_function
        )
        return self.reached(f for graph in graphs for f in index.callees(index.nodes(graph)))

    def callees_first(self) -> list[Body]:
        """Return each function after those that it calls. One that leads to a cycle is left out."""
        waiting = {
            function: len(self.calls(function)) for function in self._index.functions.values()
        }
        callers: dict[Body, list[Body]] = {}
        for function in waiting:
            for callee in self.calls(function):
                callers.setdefault(callee, []).append(function)
        order = [function for function, count in waiting.items() if not count]
        for function in order:
            for caller in callers.get(function, ()):
                waiting[caller] -= 1
                if not waiting[caller]:
                    order.append(caller)
        return order


def arguments(function: Body, given: Arguments) -> dict[str, Attribute]:
    """Return the attributes of a call, given those of its node, which must be `resolved`."""
    return {**function.record.attribute_defaults, **given}


def resolved(attributes: Arguments, call: Arguments) -> dict[str, Attribute]:
    """Put the call's attributes in the place of references. One that it lacks is absent."""
    bound = {
        name: call.get(own.ref_attr_name) if own.ref_attr_name else own
        for name, own in attributes.items()
    }
    return {name: attribute for name, attribute in bound.items() if attribute is not None}
