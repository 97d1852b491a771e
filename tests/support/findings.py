"""Small models that break one rule each, and assertions on their reports."""

import onnx
from onnx import TensorProto, helper

import fastonnx
from tests.support import models
from tests.support.models import float_value
from tests.support.wire import field

node = helper.make_node


def opsets(default=17, **others):
    """`com_microsoft=1` imports com.microsoft."""
    versions = ({} if default is None else {"": default}) | others
    return [helper.make_opsetid(name.replace("_", "."), v) for name, v in versions.items()]


def model(*nodes, inputs=("x",), outputs=(), initializers=(), **fields):
    """Return a model that every built-in profile takes, unless the arguments are at fault.

    A name stands for a float tensor. The domains `custom` and `local` are imported.
    """
    fields = {"opset_imports": opsets(custom=1, local=1)} | fields
    return models.model_of(nodes, _values(inputs), _values(outputs), initializers, **fields)


def _values(entries):
    return [float_value(entry) if isinstance(entry, str) else entry for entry in entries]


def graph(*nodes, inputs=(), outputs=(), initializers=()):
    return helper.make_graph(nodes, "inner", _values(inputs), _values(outputs), initializers)


def custom(inputs=("x",), outputs=("y",), *protos, **attributes):
    """Return a node that has no schema. `protos` are further attributes, as dicts."""
    made = node("Op", inputs, outputs, domain="custom", **attributes)
    made.attribute.extend(onnx.AttributeProto(**proto) for proto in protos)
    return made


def weight(name="w", data_type=TensorProto.FLOAT, dims=(1,), **fields):
    """Return a tensor. With no further field it holds one float."""
    fields = fields or {"raw_data": bytes(4)}
    return TensorProto(name=name, data_type=data_type, dims=dims, **fields)


def holding(*tensors, **fields):
    return model(initializers=tensors, **fields)


def with_tensor(data):
    """Return the bytes of a model whose one initializer has these bytes."""
    return field(1, 10) + field(7, field(2, "main") + field(5, data)) + field(8, field(2, 17))


def function(name, *nodes, outputs=(), imports=None, **fields):
    imports = opsets(custom=1, local=1) if imports is None else imports
    return helper.make_function("local", name, ["x"], outputs, nodes, imports, **fields)


def call(name, output="y"):
    return node(name, ["x"], [output], domain="local")


def changed(proto, change):
    change(proto)
    return proto


def report_of(source, **options):
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return fastonnx.check(data, **options)


def codes_of(source, **options):
    return [str(diagnostic.code) for diagnostic in report_of(source, **options).diagnostics]


def only_finding(source, **options):
    report = report_of(source, **options)
    assert len(report.diagnostics) == 1, str(report)
    return report.diagnostics[0]
