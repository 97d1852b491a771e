"""Writes the operator tables: `python scripts/generate_operators.py`.

The installed onnx gives the standard one: `onnx.defs` most of it, and its checker what only the
C++ side knows. The installed onnxruntime gives the signatures of its own operators.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
from onnx import checker, defs, helper, numpy_helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

FOLDER = Path(__file__).parent.parent / "fastonnx" / "ops"
RUNTIME_DOMAINS = ("", "com.microsoft", "com.microsoft.nchwc")


def accepts(check: Callable[..., None], proto: Any, context: Any) -> bool:
    try:
        check(proto, context)
    except checker.ValidationError:
        return False
    return True


def context_for(ir_version: int, opsets: dict[str, int]) -> Any:
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = ir_version, opsets
    return context


def refusal(schema: defs.OpSchema, outputs: int, **attributes: int) -> str:
    """Return what the checker has against a node of this operator."""
    node = helper.make_node(
        schema.name,
        ["x"] * max(schema.min_input, 1 if schema.inputs else 0),
        ["y"] * outputs,
        domain=schema.domain,
        **attributes,
    )
    context = context_for(onnx.IR_VERSION, {schema.domain: schema.since_version})
    try:
        checker.check_node(node, context)
    except checker.ValidationError as error:
        return str(error)
    return ""


def slots(formals: list[Any]) -> list[list[Any]]:
    """A slot's trailing fields are left out where they are `Slot`'s defaults."""
    rows = []
    for formal in formals:
        if isinstance(formal, defs.OpSchema.FormalParameter):
            type_name, homogeneous = formal.type_str, formal.is_homogeneous
        else:
            type_name, homogeneous = formal.typeStr, formal.isHomogeneous
        row = [formal.name, type_name, formal.option.name.lower(), homogeneous]
        rows.append(row if not homogeneous else row[:2] if row[2] == "single" else row[:3])
    return rows


def attribute_rule(attribute: Any) -> list[Any]:
    rule = [int(attribute.type), int(attribute.required)]
    default = onnx.AttributeProto.FromString(attribute._default_value)
    return [*rule, helper.get_attribute_value(default)] if default.type else rule


def checker_facts(schema: defs.OpSchema) -> tuple[list[int], bool]:
    """Return the counts of outputs that are refused, and whether any attribute is taken."""
    counts = range(schema.min_output, min(schema.max_output, len(schema.outputs)) + 1)
    unknown = refusal(schema, max(schema.min_output, 1), no_such_attribute=1)
    return (
        [count for count in counts if "allowed output sizes" in refusal(schema, count)],
        not schema.deprecated and "Unrecognized attribute" not in unknown,
    )


def table(schemas: Iterable[Any], facts: Callable[[Any], tuple[list[int], bool]]) -> str:
    """A line for each set of types, a blank line, and a line for each version of each operator.

    A reader parses only the lines that it needs.
    """
    type_sets: dict[str, int] = {}
    lines = []
    for schema in sorted(schemas, key=lambda s: (s.domain, s.name, s.since_version)):
        refused_output_counts, open_attributes = facts(schema)
        row = [
            int(schema.deprecated),
            [schema.min_input, schema.max_input],
            [schema.min_output, schema.max_output],
            refused_output_counts,
            int(open_attributes),
            slots(schema.inputs),
            slots(schema.outputs),
            {name: attribute_rule(rule) for name, rule in sorted(schema.attributes.items())},
            {
                constraint.type_param_str: type_sets.setdefault(
                    "\t".join(sorted(constraint.allowed_type_strs)), len(type_sets)
                )
                for constraint in schema.type_constraints
            },
        ]
        text = json.dumps(row, separators=(",", ":"), default=bytes.decode)
        lines.append(f"{schema.domain}\t{schema.name}\t{schema.since_version}\t{text}")
    return "\n".join([*type_sets, "", *lines, ""])


def standard_schemas() -> str:
    return table(defs.get_all_schemas_with_history(), checker_facts)


def runtime_schemas() -> str:
    """onnxruntime does not tell which operators take undeclared attributes, so any may."""
    standard = {(s.domain, s.name, s.since_version) for s in defs.get_all_schemas_with_history()}
    own = (
        schema
        for schema in get_all_operator_schema()
        if schema.domain in RUNTIME_DOMAINS
        and (schema.domain, schema.name, schema.since_version) not in standard
    )
    return table(own, lambda _: ([], True))


def body_attribute(attribute: onnx.AttributeProto) -> Any:
    """A reference to an attribute of the node is `@name`, and a tensor is its type and data."""
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.type == attribute.TENSOR:
        return [attribute.t.data_type, numpy_helper.to_array(attribute.t).tolist()]
    return helper.get_attribute_value(attribute)


def is_portable(body: onnx.FunctionProto) -> bool:
    """Small runtimes have neither subgraphs nor doubles. ReduceL2's body rounds a double."""
    return body.name != "ReduceL2" and not any(
        attribute.type == attribute.GRAPH
        or (attribute.name, attribute.i) == ("to", onnx.TensorProto.DOUBLE)
        for node in body.node
        for attribute in node.attribute
    )


def function_bodies() -> str:
    """A line for each version of an operator whose body is the same for all of its nodes."""
    lines = []
    schemas = defs.get_all_schemas_with_history()
    for schema in sorted(schemas, key=lambda s: (s.name, s.since_version)):
        newest = defs.get_schema(schema.name, schema.domain)
        if schema.domain or not schema.has_function or not newest.has_function:
            continue
        if is_portable(body := schema.function_body) and is_portable(newest.function_body):
            nodes = [
                [n.op_type, *n.output, [*n.input], {a.name: body_attribute(a) for a in n.attribute}]
                for n in body.node
            ]
            text = json.dumps([[*body.input], [*body.output], nodes], separators=(",", ":"))
            lines.append(f"{schema.name}\t{schema.since_version}\t{text}\n")
    return "".join(lines)


def first_ir_version(data_type: int) -> int:
    tensor = onnx.TensorProto(data_type=data_type, dims=[0])
    known = range(1, onnx.IR_VERSION + 1)
    return next(ir for ir in known if accepts(checker.check_tensor, tensor, context_for(ir, {})))


def opset_ir_version(domain: str, version: int) -> int:
    """Opsets that no release ended on came with the next that one did."""
    released = helper.OP_SET_ID_VERSION_MAP.items()
    return min(ir for (d, v), ir in released if d == (domain or "ai.onnx") and v >= version)


def versions() -> str:
    known = {
        "ir_version": onnx.IR_VERSION,
        "opsets": {
            domain: [opset_ir_version(domain, version) for version in range(1, last + 1)]
            for domain, (_, last) in sorted(defs.C.schema_version_map().items())
        },
        "data_types": {
            name: first_ir_version(code) for name, code in onnx.TensorProto.DataType.items() if code
        },
    }
    return json.dumps(known, indent=1) + "\n"


FILES = {
    "schemas.tsv": standard_schemas,
    "runtime_schemas.tsv": runtime_schemas,
    "function_bodies.tsv": function_bodies,
    "versions.json": versions,
}

if __name__ == "__main__":
    for name, generate in FILES.items():
        (FOLDER / name).write_text(generate(), encoding="utf-8")
