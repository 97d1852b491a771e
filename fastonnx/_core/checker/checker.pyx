"""Runs every rule over a model's structure. Each included file has the rules of one subject."""

cimport cython
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t,
)
from libc.string cimport memset

from fastonnx._core.graph.catalog cimport MAX_SLOTS, Arity, Catalog, Domain, OpSchema
from fastonnx._core.graph.ints cimport Ints
from fastonnx._core.graph.scopes cimport Scopes
from fastonnx._core.graph.symbols cimport Name, Symbols, hash_name, name_of, same, spelled
from fastonnx._core.structure.structure cimport Structure, find_last, scalars
from fastonnx._core.memory.buffers cimport Block, Memory, Payload
from fastonnx._core.memory.system cimport fo_prefetch
from fastonnx._core.records.arrays cimport element_count, packed_size
from fastonnx._core.records.tensor_header cimport TensorHead, read_head
from fastonnx._core.records.record cimport Record
from fastonnx._core.schema.fields cimport *  # no-cython-lint
from fastonnx._core.schema.table cimport (
    FIELD_NAMES, FIELD_NUMBERS, INT32, MESSAGE, ROUTES, SPECS, STRING, Spec, spec_of,
)
from fastonnx._core.wire.cursor cimport (
    DELIMITED, FIXED32, MAX_VARINT, VARINT, Field, Reader, Span, next_field, reader_over,
)
from fastonnx._core.wire.kernels cimport count_varints, decode_varints
from fastonnx._core.wire.lists cimport Entries, count_entry, entries_of, next_entry, point

from fastonnx._core.schema.attribute_types import VALUE_FIELDS, AttributeType
from fastonnx._core.schema.dtypes import STORAGE, DataType
from fastonnx.diagnostics import Code, OnnxError

include "findings.pxi"
include "messages.pxi"
include "digraph.pxi"
include "values.pxi"
include "node_names.pxi"
include "opsets.pxi"
include "calls.pxi"
include "types.pxi"
include "entries.pxi"
include "tensors.pxi"
include "attributes.pxi"
include "nodes.pxi"
include "graphs.pxi"
include "functions.pxi"
include "training.pxi"
include "text.pxi"

cdef enum:
    WHOLE_FILE = -1

NO_POSITION = WHOLE_FILE


def check_model(Checker checker not None, Catalog catalog not None):
    """Add to `checker` all that the structure alone can show. The model must have a graph."""
    cdef Reader entry, model = reader_over(checker.structure.data, 0, checker.structure.size)
    cdef Lists lists = lists_of(model)
    cdef Message graph = child(model, MODEL_GRAPH)
    cdef GraphWalk walk = GraphWalk(checker)
    check_text(checker)
    check_ir_version(checker, model, catalog.latest_ir_version)
    check_metadata(checker, lists.of[MODEL_METADATA_PROPS])
    if next_entry(&lists.of[MODEL_CONFIGURATION], &entry):
        checker.refuses("device_configurations", position(entry))
    numbers = declare_functions(walk, lists.of[MODEL_FUNCTIONS])

    walk.rules.opsets = model_opsets(checker, catalog, lists.of[MODEL_OPSET_IMPORT])
    walk.rules.names, walk.rules.caller = ValueRules(checker), -1
    walk.run(walk.graph(graph, MAIN))
    if lists.of[MODEL_TRAINING_INFO].left:
        check_training(walk, graph, lists.of[MODEL_TRAINING_INFO])
    walk.rules.names.finish()
    check_functions(walk, lists.of[MODEL_FUNCTIONS], numbers)


cdef int check_ir_version(Checker checker, Reader model, int64_t latest) except -1:
    """After a version that is at fault, the other rules go by the latest."""
    cdef Field field
    checker.ir_version = latest
    if not find_last(model, MODEL, MODEL_IR_VERSION, &field):
        return checker.add("no-ir-version", WHOLE_FILE)
    version, (low, high) = <int64_t>field.value, checker.profile.ir_versions or (1, latest)
    low, high = max(low, 1), min(high, latest)
    if not low <= version <= high:
        rule = "refused-ir-version" if 1 <= version <= latest else "unknown-ir-version"
        facts = {"version": version, "low": low, "high": high, "latest": latest}
        return checker.add(rule, field.head, facts)
    checker.ir_version = version
    return 0


cdef int check_metadata(Checker checker, Entries entries) except -1:
    cdef NameSet keys = NameSet()
    cdef Reader entry
    cdef Name key
    while next_entry(&entries, &entry):
        key = string_of(entry, STRING_STRING_ENTRY_KEY)
        if not keys.add(key):
            checker.add("duplicate-metadata", position(entry), {"key": spelled(key)})
    return 0


cdef Opsets model_opsets(Checker checker, Catalog catalog, Entries entries):
    cdef Opsets opsets = Opsets(checker, catalog, {})
    cdef Reader first
    opsets.read(entries, True)
    cdef bint any_import = next_entry(&entries, &first)
    if checker.ir_version < 3:
        if any_import:
            checker.add("early-opsets", position(first), {"found": checker.ir_version})
        else:
            opsets.add(name_of(b""), 1, True)
    for required in sorted(checker.profile.required_opsets):
        domain = required.encode()
        if opsets.find(name_of(domain)) == NULL:
            checker.add("required-opset", WHOLE_FILE, {"domain": domain or b"ai.onnx"})
            opsets.reported.add(domain)
    if opsets.imports.size == 0 and not opsets.reported:
        checker.add("no-opsets", WHOLE_FILE)
        opsets.none_reported = True
    return opsets
