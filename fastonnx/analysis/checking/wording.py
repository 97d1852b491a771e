"""The code, severity and words of each rule. The core knows a rule only by its id."""

from dataclasses import replace
from typing import Any, NamedTuple

from fastonnx import _faults
from fastonnx._faults import EXPORT_AGAIN, REFETCH_DATA, UPGRADE, Fault
from fastonnx._text import quote
from fastonnx.analysis.checking.settings import FEATURES
from fastonnx.diagnostics import Code, OnnxError, Severity, error_for
from fastonnx.ops.schemas import find_runtime_schema


class Failure(NamedTuple):
    """One way to fail a check."""

    fault: Fault
    severity: Severity = Severity.ERROR


_RESAVE = "runtimes may read this differently; export the model again"
_RUNTIME_OP = Fault(
    Code.UNKNOWN_OP,
    "{op} is an operator of onnxruntime's own, in the domain of the standard ones",
    "onnxruntime knows it, but onnx's checker and other runtimes refuse it; if the model is only"
    " for onnxruntime, ignore unknown-op, and else use `fastonnx convert --profile standard`",
)


def _error(code: Code, message: str, hint: str = EXPORT_AGAIN) -> Failure:
    return Failure(Fault(code, message, hint))


def _warning(code: Code, message: str, hint: str = EXPORT_AGAIN) -> Failure:
    return Failure(Fault(code, message, hint), Severity.WARNING)


_WIRE = {
    "overflowing-varint": _warning(Code.BAD_VARINT, "a number has more than 64 bits", _RESAVE),
    "long-varint": Failure(_faults.LONG_VARINT),
    "wrong-wire-type": _warning(
        Code.BAD_WIRE_TYPE, "a known field has the wrong wire type, so it is ignored", _RESAVE
    ),
    "group": _warning(Code.BAD_WIRE_TYPE, "there is a group, which ONNX does not use", _RESAVE),
    "unknown-enum": _warning(
        Code.BAD_ENUM, "a field has a value that ONNX does not define, so it is ignored", UPGRADE
    ),
    "repeated-bulk": _warning(
        Code.DUPLICATE_FIELD, "a graph, a tensor or its raw_data is written twice", _RESAVE
    ),
    "repeated-field": _warning(Code.REPEATED_FIELD, "a single field is written twice", _RESAVE),
    "bad-text": _error(Code.BAD_TEXT, "the text {text} is not UTF-8"),
    "rank-limit": Failure(_faults.RANK_LIMIT),
    "too-large-for-protobuf": _warning(
        Code.SIZE_LIMIT,
        "the file has 2 GiB or more, so onnx and onnxruntime cannot read it",
        "save it with external data",
    ),
}

_VERSIONS = {
    "no-ir-version": _error(Code.UNKNOWN_IR_VERSION, "the model states no IR version"),
    "unknown-ir-version": _error(
        Code.UNKNOWN_IR_VERSION,
        "IR version {version} is outside the known range, 1 to {latest}",
        UPGRADE,
    ),
    "no-opsets": _error(
        Code.MISSING_OPSET,
        "the model imports no opset",
        "imports come last in the file, so it may be cut short; else export it again",
    ),
    "early-opsets": _error(
        Code.IR_MISMATCH,
        "opset imports need IR version 3, but the model has {found}",
        "raise the model's ir_version",
    ),
    "early-dtype": _error(
        Code.IR_MISMATCH,
        "{dtype} needs IR version {needed}, but the model has {found}",
        "raise the model's ir_version",
    ),
    "initializer-not-input": _error(
        Code.IR_MISMATCH,
        "up to IR version 3, every initializer must be a graph input too",
        "raise the model's ir_version to 4",
    ),
    "bad-opset": _error(Code.UNKNOWN_OPSET, "{version} is not a version that {domain} can have"),
    "new-opset": _warning(
        Code.UNKNOWN_OPSET,
        "opset {version} of {domain} is newer than {latest}, by which its nodes are checked",
        UPGRADE,
    ),
    "duplicate-opset": _warning(
        Code.DUPLICATE_OPSET, "domain {domain} is imported twice", "keep one import"
    ),
    "missing-opset": _error(
        Code.MISSING_OPSET,
        "nodes use domain {domain}, which the model does not import",
        "add it to the model's opsets",
    ),
    "missing-function-opset": _error(
        Code.MISSING_OPSET,
        "nodes use domain {domain}, which their function does not import",
        "add it to the function's opsets",
    ),
    "aliased-node": _error(
        Code.MISSING_OPSET, 'nodes must spell the default domain "", not "ai.onnx"'
    ),
    "aliased-import": _error(
        Code.MISSING_OPSET, 'a function must import the default domain as "", not "ai.onnx"'
    ),
    "opset-mismatch": _error(
        Code.OPSET_MISMATCH,
        "{op} differs between the function's opset {found} and the model's opset {needed}",
        "give the function the model's opset",
    ),
    "duplicate-metadata": _error(
        Code.DUPLICATE_METADATA, "metadata key {key} appears twice", "keep one entry"
    ),
}

_TENSORS = {
    "missing-dtype": Failure(_faults.MISSING_DTYPE),
    "unknown-dtype": Failure(_faults.UNKNOWN_DTYPE),
    "bad-shape": Failure(_faults.BAD_SHAPE),
    "bad-segment": Failure(_faults.BAD_SEGMENT),
    "open-segment": _error(Code.BAD_SHAPE, "the segment lacks its begin or its end"),
    "payload-size": Failure(_faults.PAYLOAD_SIZE),
    "misplaced-payload": _error(
        Code.PAYLOAD_SIZE, "{dtype} data is in {found}, where readers look in {needed}"
    ),
    "ambiguous-payload": _error(Code.AMBIGUOUS_PAYLOAD, "the tensor has data in {places} at once"),
    "value-out-of-range": _error(
        Code.VALUE_OUT_OF_RANGE, "an entry is {value}, but those of {dtype} are {low} to {high}"
    ),
    "spare-bits": _error(Code.VALUE_OUT_OF_RANGE, "the spare bits after {dtype} data are not zero"),
    "payload-skipped": _warning(
        Code.PAYLOAD_SKIPPED,
        "tensor data was skipped as the model streamed by, so it is not checked",
        "check the model's file instead",
    ),
    "bad-sparse": Failure(_faults.BAD_SPARSE),
    "empty-sparse": _error(
        Code.BAD_SHAPE, "a sparse tensor needs one or more axes, none empty, but has shape {shape}"
    ),
    "external-number": Failure(_faults.EXTERNAL_NUMBER),
    "two-locations": _error(Code.EXTERNAL_ENTRY, "the tensor names more than one data file"),
    "odd-location": _error(
        Code.EXTERNAL_ENTRY,
        "the location {location} does not name a file on every system",
        "use a plain relative path, with / between its parts",
    ),
    "short-file": _error(
        Code.EXTERNAL_RANGE,
        "the data file {location} has {size:,} bytes where {needed:,} are needed, "
        "which cuts off {count:,} of its tensors",
        REFETCH_DATA,
    ),
    "wrong-checksum": _error(
        Code.EXTERNAL_CHECKSUM,
        "the data file {location} has SHA-1 {found}, but the model states {stated}",
        "the data file is damaged or belongs to another model; fetch it again",
    ),
}

_VALUES = {
    "empty-name": _error(Code.EMPTY_NAME, "the {what} has no name", "give it one"),
    "unnamed-value-info": _warning(Code.EMPTY_NAME, "the value_info has no name", "remove it"),
    "missing-type": _error(Code.MISSING_TYPE, "an input or output of the model has no {what}"),
    "missing-shape": _error(
        Code.MISSING_SHAPE,
        "an input or output of the model has no shape",
        "state at least its rank; sizes may be symbolic or unknown",
    ),
    "duplicate-input": _error(Code.DUPLICATE_INPUT, "input {name} is declared twice", "keep one"),
    "duplicate-output": _error(Code.DUPLICATE_OUTPUT, "the function returns {name} twice"),
    "duplicate-initializer": _error(
        Code.DUPLICATE_INITIALIZER, "an earlier initializer has the same name", "keep one"
    ),
    "duplicate-value": _error(
        Code.DUPLICATE_VALUE, "value {name} is defined twice", "rename one of the two"
    ),
    "shadowed-value": _error(
        Code.DUPLICATE_VALUE,
        "value {name} is already defined in an enclosing graph",
        "rename one of the two",
    ),
    "undefined-value": _error(
        Code.UNDEFINED_VALUE,
        "no input, initializer or node in scope gives {name}",
        "a node was removed or a name is misspelled; restore it",
    ),
    "unsorted-nodes": _error(
        Code.UNSORTED_NODES,
        "the nodes are out of order: {name} is used before the node that gives it",
        "sort them with fastonnx.sort_nodes, or with `fastonnx convert --sort`",
    ),
    "cycle": _error(
        Code.CYCLE,
        "value {name} depends on itself",
        "no order of the nodes can mend this; a recurrence needs Loop or Scan",
    ),
    "undefined-output": _error(
        Code.UNDEFINED_OUTPUT,
        "no input, initializer or node gives output {name}",
        "remove the output, or restore its node",
    ),
    "outer-output": _error(
        Code.UNDEFINED_OUTPUT,
        "a subgraph's output is a value of an enclosing graph",
        "pass it through an Identity node inside the subgraph",
    ),
    "unbound-name": _error(
        Code.UNKNOWN_NAME, "a training binding names {name}, which is no {what}"
    ),
}

_SEE_OPERATOR = "see the operator's page for the model's opset; inputs and attributes change"

_NODES = {
    "no-operator": _error(Code.INCOMPLETE_NODE, "the node has no operator"),
    "no-output": _error(Code.INCOMPLETE_NODE, "the node has no output", "remove the node"),
    "sink-node": _warning(Code.INCOMPLETE_NODE, "the node has no output", "remove the node"),
    "duplicate-node-name": _warning(
        Code.DUPLICATE_NODE_NAME,
        "an earlier node is named {name} too, which onnxruntime refuses",
        "rename one of the two, or clear its name",
    ),
    "unknown-op": _error(
        Code.UNKNOWN_OP,
        "ONNX has no operator {op}",
        "check its spelling; a custom operator needs a domain of its own",
    ),
    "early-op": _error(
        Code.UNKNOWN_OP,
        "{op} exists from opset {since} on, but the opset is {opset}",
        "export the model with opset {since} or later",
    ),
    "deprecated-op": _error(
        Code.DEPRECATED_OP,
        "{op} was withdrawn in opset {since}, and the opset is {opset}",
        "export the model again, so that it uses the operator's successor",
    ),
    "experimental-op": _warning(
        Code.DEPRECATED_OP,
        "{op} was an experimental operator, and is no longer part of ONNX",
        "few runtimes have it; export the model with a newer exporter",
    ),
    "slot-count": _error(
        Code.SCHEMA_MISMATCH,
        "the number of {side}s is {found:,}, but {op} takes {needed}",
        _SEE_OPERATOR,
    ),
    "empty-slot": _error(
        Code.SCHEMA_MISMATCH, "{side} {index} ({slot}) of {op} may not be left out", _SEE_OPERATOR
    ),
    "missing-attribute": _error(Code.SCHEMA_MISMATCH, "{op} needs attribute {name}", _SEE_OPERATOR),
    "unknown-attribute": _error(
        Code.SCHEMA_MISMATCH, "version {since} of {op} has no attribute {name}", _SEE_OPERATOR
    ),
    "mistyped-attribute": _error(
        Code.SCHEMA_MISMATCH, "attribute {name} of {op} is {needed}, not {found}", _SEE_OPERATOR
    ),
    "unnamed-attribute": _error(Code.INCOMPLETE_ATTRIBUTE, "the attribute has no name"),
    "untyped-attribute": _error(Code.INCOMPLETE_ATTRIBUTE, "attribute {name} has no type"),
    "valueless-attribute": _error(Code.INCOMPLETE_ATTRIBUTE, "attribute {name} holds no {found}"),
    "attribute-fields": _error(
        Code.AMBIGUOUS_ATTRIBUTE, "attribute {name} is of type {type}, but has a value in {fields}"
    ),
    "duplicate-attribute": _error(
        Code.DUPLICATE_ATTRIBUTE, "attribute {name} appears twice", "keep one"
    ),
}

_INLINE = "inline some of them, as onnx.inliner does"

_FUNCTIONS = {
    "stray-reference": _error(
        Code.BAD_REFERENCE, "attribute {name} refers to {target}, but is in no function's body"
    ),
    "undeclared-reference": _error(
        Code.BAD_REFERENCE,
        "attribute {name} refers to {target}, which the function does not declare",
    ),
    "valued-reference": _error(
        Code.BAD_REFERENCE, "attribute {name} refers to {target}, and has a value too"
    ),
    "mistyped-reference": _error(
        Code.BAD_REFERENCE, "attribute {name} is {found}, but the default of {target} is {needed}"
    ),
    "no-function-domain": _error(
        Code.INCOMPLETE_FUNCTION, "the function has no domain", "give it a domain of its own"
    ),
    "duplicate-function": _error(
        Code.DUPLICATE_FUNCTION, "function {id} is defined twice", "give one an overload"
    ),
    "function-cycle": _error(
        Code.FUNCTION_CYCLE,
        "functions call themselves: {ids}",
        "ONNX has no recursion, not even in a branch; use Loop",
    ),
    "function-count": _error(
        Code.FUNCTION_LIMIT,
        "there are more than {limit:,} functions; the rest are not checked",
        _INLINE,
    ),
    "call-depth": _error(Code.FUNCTION_LIMIT, "calls nest more than {limit:,} deep", _INLINE),
}

_CONVERT = "`fastonnx convert --profile`"

_PROFILES = {
    "refused-ir-version": _error(
        Code.UNKNOWN_IR_VERSION,
        "profile {profile} takes IR versions {low} to {high}, not {version}",
        "`fastonnx convert` sets another with --ir-version, or fits the whole model with --profile",
    ),
    "refused-opset": _error(
        Code.UNKNOWN_OPSET,
        "profile {profile} takes opsets {low} to {high} of {domain}, not {version}",
        "`fastonnx convert` moves it with --opset, or fits the whole model with --profile",
    ),
    "required-opset": _error(
        Code.UNKNOWN_OPSET,
        "profile {profile} needs an opset of {domain}, and the model imports none",
        f"{_CONVERT} adds it to the model's opsets",
    ),
    "refused-dtype": _error(
        Code.UNSUPPORTED_DTYPE,
        "profile {profile} does not take {dtype} here",
        f"{_CONVERT} changes floats and int64 where it can; else export with another data type",
    ),
    "refused-feature": _error(
        Code.UNSUPPORTED_FEATURE,
        "profile {profile} does not take {feature}",
        f"{_CONVERT} takes that out where it can; only the first use is listed",
    ),
    "refused-interface": _error(
        Code.UNSUPPORTED_FEATURE,
        "profile {profile} does not take an input or output of {kind} type",
        "export the model with tensors as its inputs and outputs",
    ),
    "refused-rank": _error(
        Code.UNSUPPORTED_FEATURE,
        "profile {profile} takes inputs and outputs of up to {limit} axes, not {rank}",
        "merge axes, and reshape inside the model",
    ),
    "refused-inner-rank": _error(
        Code.UNSUPPORTED_FEATURE,
        "profile {profile} takes tensors of up to {limit} axes, not {rank}",
        "merge axes, and export the model again",
    ),
    "refused-dim": _error(
        Code.BAD_SHAPE,
        "profile {profile} takes sizes from {low:,} to {high:,}, not {size:,}",
        "change the size with fastonnx.set_dims, or make it symbolic",
    ),
    "refused-total-size": _error(
        Code.SIZE_LIMIT,
        "profile {profile} takes up to {limit:,} bytes, external data included, not {size:,}",
        "halve the weights with fastonnx.set_precision, or split the model with fastonnx.partition",
    ),
    "non-finite-weight": _error(
        Code.VALUE_OUT_OF_RANGE,
        "profile {profile} takes finite weights only; NaNs: {nans:,}, infinities: {infs:,}",
        "training or a conversion has overflowed; export the model from a sound checkpoint",
    ),
    "unsupported-op": _warning(
        Code.UNSUPPORTED_OP,
        "{op} is not among the operators of profile {profile}",
        f"{_CONVERT} replaces its nodes where it can; else run them elsewhere with the help of"
        " fastonnx.partition",
    ),
}

RULES = _WIRE | _VERSIONS | _TENSORS | _VALUES | _NODES | _FUNCTIONS | _PROFILES


def worded(rule: str, facts: dict[str, Any], profile: str) -> OnnxError:
    """Return a finding that has no place yet. Facts that are `bytes` are text from the model."""
    words = {
        key: quote(fact.decode("utf-8", "surrogateescape")) if isinstance(fact, bytes) else fact
        for key, fact in facts.items()
    }
    if "feature" in words:
        words["feature"] = FEATURES[words["feature"]]
    fault, severity = RULES[rule]
    if rule == "unknown-op":
        op_type = facts["op"].decode("utf-8", "replace")
        fault = _RUNTIME_OP if find_runtime_schema("", op_type, facts["opset"]) else fault
    diagnostic = fault.diagnostic(profile=quote(profile), **words)
    return error_for(replace(diagnostic, severity=severity))
