"""Every operator has one definition, which settles every trait, and says what is true."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from onnx import helper, numpy_helper

import fastonnx
from fastonnx._core.schema.domains import operator_id
from fastonnx.ops import definitions as registry
from fastonnx.ops import traits
from fastonnx.ops.definitions import definition_of, definitions, op, operators_with
from fastonnx.ops.numerics import VERDICTS, WORKS
from fastonnx.ops.schemas import find_any_schema, operators, runtime_operators
from fastonnx.ops.signatures import signature_of
from tests.support import commands, corpus
from tests.support.programs import run_python


@cache
def schemas():
    """Return every version of every operator of both tables, by operator id."""
    versions = {}
    for table in operators(), runtime_operators():
        for key, history in table.items():
            versions.setdefault(operator_id(*key), []).extend(
                find_any_schema(*key, version) for version in history
            )
    return versions


def test_the_operators_of_the_tables_are_those_that_are_defined():
    assert schemas().keys() - definitions().keys() == set(), "define these in ops/families"
    assert definitions().keys() - schemas().keys() == set(), "run scripts/generate_operators.py"


def unanswered(own, half):
    """Return the questions that a definition leaves open, or answers twice."""
    questions = [q for q, answers in traits.QUESTIONS.items() if (own & answers).bit_count() != 1]
    if not own & traits.OPAQUE and (half & VERDICTS).bit_count() != 1:
        questions.append("its behaviour in half precision")
    return questions


def test_every_definition_settles_every_trait():
    open_questions = {name: unanswered(d.traits, d.half) for name, d in definitions().items()}
    assert {name: questions for name, questions in open_questions.items() if questions} == {}


def test_a_trait_that_is_left_out_or_contradicted_is_noticed(monkeypatch):
    monkeypatch.setattr(registry, "_DEFINITIONS", {})
    op("Silent", traits.PURE)(None)
    op("Torn", traits.ELEMENTWISE | traits.PURE | traits.RANDOM, half=WORKS)(None)
    silent, torn = (unanswered(d.traits, d.half) for d in registry._DEFINITIONS.values())
    assert silent == [
        "its cost",
        "its sizes",
        "its behaviour in half precision",
    ]
    assert torn == ["its purity"]
    with pytest.raises(ValueError, match="Torn is defined twice"):
        op("Torn", traits.PLAIN)(None)


def test_only_an_opaque_operator_lacks_a_shape_rule_and_none_is_standard():
    opaque = operators_with(traits.OPAQUE)
    assert {name for name, d in definitions().items() if d.infer is None} == opaque
    assert opaque.isdisjoint(operator_id(*key) for key in operators())


def test_the_names_in_a_definition_are_those_of_its_schemas():
    for name, versions in schemas().items():
        definition = definition_of(name)
        inputs = {slot.name for schema in versions for slot in schema.inputs}
        attributes = {attribute for schema in versions for attribute in schema.attributes}
        assert definition.size_inputs <= inputs, name
        assert definition.prose_defaults.keys() <= attributes, name


def test_an_operator_with_a_seed_is_not_pure():
    for name in operators_with(traits.PURE) - {"com.microsoft::MurmurHash3"}:  # a hash's seed
        schema = schemas()[name][-1]
        assert "seed" not in {*schema.attributes, *(slot.name for slot in schema.inputs)}, name


def _output_shapes(case, constant):
    """Infer a node test in which one input is a constant, and no output declares its type."""
    graph, arrays = case.model.graph, case.data_sets[0][0]
    pairs = list(zip(graph.input, arrays, strict=True))
    changed = helper.make_graph(
        graph.node,
        "g",
        [info for info, _ in pairs if info.name != constant],
        [helper.make_empty_tensor_value_info(info.name) for info in graph.output],
        [numpy_helper.from_array(np.asarray(a), i.name) for i, a in pairs if i.name == constant],
    )
    model = helper.make_model(changed, opset_imports=case.model.opset_import)
    shapes = fastonnx.Shapes(fastonnx.load(model.SerializeToString()))
    types = [shapes.get(info.name) for info in graph.output]
    return [[n for n in getattr(t, "shape", None) or () if isinstance(n, int)] for t in types]


def test_an_input_whose_elements_decide_a_shape_is_a_size_input():
    by_the_data = {"Compress", "NonZero"}
    undeclared, declared = set(), set()
    for case in corpus.node_cases():
        graph, arrays = case.model.graph, case.data_sets[0][0]
        node = graph.node[0]
        small = [
            info.name
            for info, array in zip(graph.input, arrays, strict=False)
            if isinstance(array, np.ndarray | np.number) and array.ndim < 2
        ]
        if len(graph.node) > 1 or node.op_type in by_the_data or not small:
            continue
        opset = next(o.version for o in case.model.opset_import if o.domain == node.domain)
        names = list(signature_of(node.domain, node.op_type, opset).positions)
        blind = _output_shapes(case, None)
        for name, value in zip(names, node.input, strict=False):
            if value in small and _output_shapes(case, value) != blind:
                is_declared = (
                    name in definition_of(operator_id(node.domain, node.op_type)).size_inputs
                )
                (declared if is_declared else undeclared).add((node.op_type, name))
    assert undeclared == set()
    assert {("Reshape", "shape"), ("Resize", "scales"), ("TopK", "K")} <= declared


def test_a_scan_knows_all_packed_weights_before_the_other_families_are_imported():
    packing = [name for name, definition in definitions().items() if definition.packed_weights]
    program = """
        import sys
        from fastonnx.ops.definitions import packed_weights_of
        print(*filter(packed_weights_of, sys.argv[1:]))
    """
    assert "com.microsoft::MatMulNBits" in packing
    assert run_python(program, *packing).split() == packing


def test_the_definitions_load_without_numpy():
    program = (
        "import sys; from fastonnx.ops.definitions import definitions;"
        "assert definitions() and 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], env=commands.environment(), check=True)


@pytest.mark.parametrize(
    ("op_type", "opset", "operand", "position", "attribute"),
    [
        ("Unsqueeze", 11, "axes", None, "axes"),
        ("Unsqueeze", 13, "axes", 1, None),
        ("Pad", 1, "pads", None, "paddings"),
        ("Pad", 2, "constant_value", None, "value"),
        ("Pad", 11, "constant_value", 2, None),
        ("TopK", 1, "K", None, "k"),
    ],
)
def test_a_signature_finds_an_operand_by_its_newest_name(
    op_type, opset, operand, position, attribute
):
    signature = signature_of("", op_type, opset)
    assert signature.positions.get(operand) == position
    assert signature.attribute_name(operand) == attribute
