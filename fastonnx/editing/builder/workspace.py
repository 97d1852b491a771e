"""What all the builders of one model have in common."""

from __future__ import annotations

from fastonnx._core.graph.index import Body, Editor
from fastonnx._core.records.tensor import Tensor
from fastonnx._core.schema.attribute_types import AttributeType
from fastonnx._core.schema.dtypes import DataType
from fastonnx.editing.assembly import Assembly
from fastonnx.editing.builder.signatures import Signature
from fastonnx.model.function import Function
from fastonnx.model.model import Model
from fastonnx.model.sparse import SparseTensor
from fastonnx.model.value_info import ValueInfo
from fastonnx.operators.schemas import find_schema
from fastonnx.writing.ir_versions import WITH_FREE_INITIALIZERS, ir_version_for


class Workspace:
    """A model under construction.

    Attributes:
        ir_version: The lowest that fits so far.
        attribute_types: Those of each function that was started here, by its domain and name.
        is_edited: Something was changed or removed, and not only added.
    """

    def __init__(self, model: Model, real: DataType) -> None:
        self.editor, self.real, self.ir_version = Editor(model), real, model.ir_version
        self.attribute_types: dict[tuple[str, str], dict[str, AttributeType]] = {}
        self.is_edited = False
        self._signatures: dict[int, dict[str, dict[str, Signature]]] = {}
        self._returned: dict[Body, set[str]] = {}
        self._dtypes: dict[int, DataType | None] = {0: None}

    def signatures(self, body: Body) -> dict[str, dict[str, Signature]]:
        """Return the operators that have been looked up at a body's opsets, by domain."""
        return self._signatures.setdefault(id(body.opsets), {})

    def need(self, ir_version: int) -> None:
        """Raise the IR version to this one, if it is lower."""
        self.ir_version = max(self.ir_version, ir_version)

    def need_weight(self, tensor: Tensor | SparseTensor) -> None:
        """Raise the IR version to one that can hold an initializer."""
        self.need(max(ir_version_for(tensor), WITH_FREE_INITIALIZERS))

    def returned(self, body: Body) -> set[str]:
        """Return the names of a body's outputs."""
        if body not in self._returned:
            names = self.editor.names(self.editor.results(body))
            self._returned[body] = {*names, *(i.name for i in body.outputs.values() if i)}
        return self._returned[body]

    def add_input(self, body: Body, info: ValueInfo) -> None:
        """Add an input. That of a function has no declaration."""
        value = self.editor.add_input(body, info.name, None if body.is_function else info)
        self._dtypes[value] = info.dtype

    def add_output(self, body: Body, value: int, info: ValueInfo) -> int:
        """Add an output, and return its key in `Body.outputs`."""
        self.returned(body).add(info.name)
        return self.editor.add_output(body, value, None if body.is_function else info)

    def add_function(self, function: Function) -> Body:
        """Add a function, whose attributes are yet to be declared."""
        self.attribute_types[function.domain, function.name] = {}
        for table in self._signatures.values():
            table.get(function.domain, {}).pop(function.name, None)
        return self.editor.add_function(function)

    def dtype(self, value: int) -> DataType | None:
        """Return the element type of a value, if that is known."""
        editor, known, pending = self.editor, self._dtypes, [value]
        while pending:
            wanted, node = pending[-1], editor.producer(pending[-1])
            if wanted in known:
                pending.pop()
            elif node is None:
                known[wanted] = getattr(editor.weight(wanted), "dtype", None)
            elif missing := [given for given in editor.inputs(node) if given not in known]:
                pending += missing
            else:
                domain, op_type = editor.operator(node).domain, editor.operator(node).op_type
                schema = find_schema(domain, op_type, editor.operator(node).opset)
                known[wanted] = Signature(domain, op_type, schema).result(
                    editor.record(node),
                    editor.outputs(node).index(wanted),
                    [known[given] for given in editor.inputs(node)],
                )
        return known[value]

    def model(self) -> Model:
        """Return the model as it stands."""
        return Assembly(self.editor).model().replace(ir_version=self.ir_version)
