"""Runs every rule over a model's structure."""

from libc.stdint cimport int64_t

from fastonnx._core.graph.catalog cimport Catalog
from fastonnx._core.graph.symbols cimport Name
from fastonnx._core.index.values cimport find_last
from fastonnx._core.rules.audit cimport Audit
from fastonnx._core.rules.functions cimport check_functions, declare_functions
from fastonnx._core.rules.graphs cimport MAIN, Walk
from fastonnx._core.rules.opsets cimport Opsets
from fastonnx._core.rules.parts cimport (
    KEY, Lists, NameSet, Part, child, lists_of, name_of, position, spelled, string_of,
)
from fastonnx._core.rules.scopes cimport Scopes
from fastonnx._core.rules.text cimport check_text
from fastonnx._core.rules.training cimport check_training
from fastonnx._core.schema.fields cimport MODEL, MODEL_GRAPH
from fastonnx._core.wire.cursor cimport Field, Reader, reader_over
from fastonnx._core.wire.lists cimport Entries, next_entry

cdef enum:
    MODEL_IR_VERSION = 1
    MODEL_OPSET = 8
    MODEL_METADATA = 14
    MODEL_TRAINING = 20
    MODEL_FUNCTION = 25
    MODEL_CONFIGURATION = 26

    WHOLE_FILE = -1

NO_POSITION = WHOLE_FILE


def check_model(Audit audit not None, Catalog catalog not None):
    """Add to `audit` all that the structure alone can show. The model must have a graph."""
    cdef Reader entry, model = reader_over(audit.structure.data, 0, audit.structure.size)
    cdef Lists lists = lists_of(model)
    cdef Part graph = child(model, MODEL_GRAPH)
    cdef Walk walk = Walk(audit)
    check_text(audit)
    check_ir_version(audit, model, catalog.latest_ir_version)
    check_metadata(audit, lists.of[MODEL_METADATA])
    if next_entry(&lists.of[MODEL_CONFIGURATION], &entry):
        audit.refuses("device_configurations", position(entry))
    numbers = declare_functions(walk, lists.of[MODEL_FUNCTION])

    walk.rules.opsets = model_opsets(audit, catalog, lists.of[MODEL_OPSET])
    walk.rules.scopes, walk.rules.caller = Scopes(audit), -1
    walk.run(walk.graph(graph, MAIN))
    if lists.of[MODEL_TRAINING].left:
        check_training(walk, graph, lists.of[MODEL_TRAINING])
    walk.rules.scopes.finish()
    check_functions(walk, lists.of[MODEL_FUNCTION], numbers)


cdef int check_ir_version(Audit audit, Reader model, int64_t latest) except -1:
    """After a version that is at fault, the other rules go by the latest."""
    cdef Field field
    audit.ir_version = latest
    if not find_last(model, MODEL, MODEL_IR_VERSION, &field):
        return audit.add("no-ir-version", WHOLE_FILE)
    version, (low, high) = <int64_t>field.value, audit.profile.ir_versions or (1, latest)
    low, high = max(low, 1), min(high, latest)
    if not low <= version <= high:
        rule = "refused-ir-version" if 1 <= version <= latest else "unknown-ir-version"
        facts = {"version": version, "low": low, "high": high, "latest": latest}
        return audit.add(rule, field.head, facts)
    audit.ir_version = version
    return 0


cdef int check_metadata(Audit audit, Entries entries) except -1:
    cdef NameSet keys = NameSet()
    cdef Reader entry
    cdef Name key
    while next_entry(&entries, &entry):
        key = string_of(entry, KEY)
        if not keys.add(key):
            audit.add("duplicate-metadata", position(entry), {"key": spelled(key)})
    return 0


cdef Opsets model_opsets(Audit audit, Catalog catalog, Entries entries):
    cdef Opsets opsets = Opsets(audit, catalog, {})
    cdef Reader first
    opsets.read(entries, True)
    cdef bint any_import = next_entry(&entries, &first)
    if audit.ir_version < 3:
        if any_import:
            audit.add("early-opsets", position(first), {"found": audit.ir_version})
        else:
            opsets.add(name_of(b""), 1, True)
    for required in sorted(audit.profile.required_opsets):
        domain = required.encode()
        if opsets.find(name_of(domain)) == NULL:
            audit.add("required-opset", WHOLE_FILE, {"domain": domain or b"ai.onnx"})
            opsets.reported.add(domain)
    if opsets.imports.size == 0 and not opsets.reported:
        audit.add("no-opsets", WHOLE_FILE)
        opsets.none_reported = True
    return opsets
