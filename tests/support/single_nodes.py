"""Models of one node, from a short text for its inputs, with feeds at any sizes."""

import re

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from fastonnx._core.schema.domains import operator_id

_INPUT = re.compile(r"-|size\((.+)\)|(\w*)\[(.*?)\](?:=(.+))?")


class Single:
    """One node, with inputs separated by spaces.

    `[b,8]` is a float input and `int32[b]=s-1` one that is filled with a value. `-` is omitted.
    `size(t)` is an int32 scalar that holds a symbol. `int64{2,3}` is a constant with these
    elements. The axis `p+s` is a symbol of its own. An output named `float` is declared so.
    """

    def __init__(self, operator, inputs, outputs=1, *, onnx_opset=21, **attributes):
        self.domain, _, self.op_type = operator.rpartition("::")
        self.operator = operator_id(self.domain, self.op_type)
        self.outputs = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        self._inputs, self._opset, self._attributes = inputs.split(), onnx_opset, attributes

    def __repr__(self):
        return self.operator.removeprefix("com.microsoft").lstrip(".:")

    def _declared(self):
        for i, text in enumerate(self._inputs):
            if text != "-" and "{" not in text:
                symbol, dtype, axes, fill = _INPUT.fullmatch(text).groups()
                axes = [int(a) if a.isdigit() else a for a in (symbol or axes).split(",") if a]
                dtype = TensorProto.DataType.Value((dtype or "float").upper())
                yield f"{'sized' if symbol else 'x'}{i}", dtype, axes, fill

    def proto(self):
        nodes, weights = [], []
        for i, text in enumerate(self._inputs):
            if text.startswith("size("):
                nodes.append(helper.make_node("Size", [f"sized{i}"], [f"size{i}"]))
                nodes.append(helper.make_node("Cast", [f"size{i}"], [f"x{i}"], to=6))
            elif "{" in text:
                dtype, elements = text[:-1].split("{")
                weights.append(numpy_helper.from_array(np.array(eval(elements), dtype), f"x{i}"))
        names = ["" if text == "-" else f"x{i}" for i, text in enumerate(self._inputs)]
        fields = self._attributes | {"domain": self.domain}
        nodes.append(helper.make_node(self.op_type, names, self.outputs, **fields))
        inputs = [helper.make_tensor_value_info(*each[:3]) for each in self._declared()]
        outputs = [ValueInfoProto(name=name) for name in self.outputs if name]
        for output in outputs:
            if output.name == "float":
                output.type.tensor_type.elem_type = TensorProto.FLOAT
        opsets = {self.domain: 1} | {"": self._opset}
        return helper.make_model(
            helper.make_graph(nodes, "single", inputs, outputs, weights),
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
            ir_version=10,
        )

    def feeds(self, **sizes):
        found = {}
        for name, dtype, axes, fill in self._declared():
            shape = [eval(str(axis), {}, sizes) for axis in axes]
            found[name] = np.empty(shape, helper.tensor_dtype_to_np_dtype(dtype))
            found[name][...] = eval(fill or "1", {"np": np}, sizes)
        return found
