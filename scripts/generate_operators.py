"""Writes the operator table from the installed onnx: `python scripts/generate_operators.py`.

`onnx.defs` gives most of it. What only the C++ side knows is found by asking its checker.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import checker, defs, helper

FOLDER = Path(__file__).parent.parent / "fastonnx" / "operators"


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
    return [[f.name, f.option.name.lower(), f.type_str, f.is_homogeneous] for f in formals]


def describe(schema: defs.OpSchema) -> dict[str, Any]:
    counts = range(schema.min_output, min(schema.max_output, len(schema.outputs)) + 1)
    unknown = refusal(schema, max(schema.min_output, 1), no_such_attribute=1)
    return {
        "deprecated": schema.deprecated,
        "input_range": [schema.min_input, schema.max_input],
        "output_range": [schema.min_output, schema.max_output],
        "refused_output_counts": [
            count for count in counts if "allowed output sizes" in refusal(schema, count)
        ],
        "open_attributes": not schema.deprecated and "Unrecognized attribute" not in unknown,
        "inputs": slots(schema.inputs),
        "outputs": slots(schema.outputs),
        "attributes": {
            name: [int(attribute.type), attribute.required]
            for name, attribute in sorted(schema.attributes.items())
        },
        "type_constraints": {
            constraint.type_param_str: sorted(constraint.allowed_type_strs)
            for constraint in schema.type_constraints
        },
    }


def schemas() -> str:
    """One line for each version of each operator, so that a reader parses only those it needs."""
    rows = sorted(
        (s.domain, s.name, s.since_version, json.dumps(describe(s), separators=(",", ":")))
        for s in defs.get_all_schemas_with_history()
    )
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def first_ir_version(data_type: int) -> int:
    tensor = onnx.TensorProto(data_type=data_type, dims=[0])
    known = range(1, onnx.IR_VERSION + 1)
    return next(ir for ir in known if accepts(checker.check_tensor, tensor, context_for(ir, {})))


def opset_ir_version(domain: str, version: int) -> int:
    """Opsets that no release ended on came with the next that one did."""
    released = helper.OP_SET_ID_VERSION_MAP.items()
    return min(ir for (d, v), ir in released if d == (domain or "ai.onnx") and v >= version)


def versions() -> str:
    table = {
        "ir_version": onnx.IR_VERSION,
        "opsets": {
            domain: [opset_ir_version(domain, version) for version in range(1, last + 1)]
            for domain, (_, last) in sorted(defs.C.schema_version_map().items())
        },
        "data_types": {
            name: first_ir_version(code) for name, code in onnx.TensorProto.DataType.items() if code
        },
    }
    return json.dumps(table, indent=1) + "\n"


FILES = {"schemas.tsv": schemas, "versions.json": versions}

if __name__ == "__main__":
    for name, generate in FILES.items():
        (FOLDER / name).write_text(generate(), encoding="utf-8")
