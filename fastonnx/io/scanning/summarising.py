"""Summarises a model without reading a weight."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import cast

from fastonnx import _faults
from fastonnx._core.records.record import plain_record
from fastonnx._core.schema.domains import operator_id
from fastonnx._core.structure.structure import Structure
from fastonnx._faults import Fault, Site
from fastonnx._text import quote
from fastonnx.diagnostics import Code, Diagnostic, OnnxError
from fastonnx.io.reading.external import DataDir, DataFiles
from fastonnx.io.reading.loading import outline
from fastonnx.io.reading.locations import tidied
from fastonnx.io.reading.sources import ModelSource
from fastonnx.io.scanning.counts import Counts
from fastonnx.io.scanning.entries import TensorEntry
from fastonnx.io.scanning.packed import logical_parameter_count
from fastonnx.io.scanning.summary import DataTypeTotals, ExternalFile, FileStatus, Summary
from fastonnx.limits import DEFAULT_LIMITS, Limits
from fastonnx.model.graph import Graph
from fastonnx.model.model import Model
from fastonnx.model.pickling import detached
from fastonnx.model.prepacked import Blob, blobs_of
from fastonnx.model.stored import location_of
from fastonnx.model.value_info import ValueInfo

_FIRST_IR_WITH_OPSETS = 3

_NO_OPSETS = Fault(
    Code.MISSING_OPSET,
    "the model has no opsets",
    "they follow the graph in a file, so the download was probably cut short; fetch it again",
)
_SHORT = Fault(
    Code.EXTERNAL_RANGE,
    "the data file {location} has {size:,} bytes, but its tensors need {needed:,}",
    _faults.EXTERNAL_RANGE.hint,
)


def scan(
    source: ModelSource, *, limits: Limits = DEFAULT_LIMITS, data_dir: DataDir = None
) -> Summary:
    """Tell what is in a model. Time and memory follow its structure, not its weights.

    The arguments are those of `load`. A pipe or a compressed file is read through, and its
    weights are dropped as they pass. Trouble with a data file is reported, not raised.

    Raises:
        ParseError: The bytes are not a model, or pass a limit.
    """
    return summarise(outline(source, limits=limits, data_dir=data_dir, strings=False))


def summarise(model: Model) -> Summary:
    """Return the summary of a model as `load` or `outline` gave it. Edits are not seen."""
    structure = cast(Structure, model._structure)
    counts = Counts(structure)
    inputs, outputs = _interface(counts, structure)
    defaults = {value.name for value in inputs}.intersection(counts.initializer_names)
    files = list(
        _external_files(counts, structure.data_files) if structure.has_external_data else ()
    )
    diagnostics = [diagnostic for _, diagnostic in files if diagnostic]
    if not model.opsets and not 0 < model.ir_version < _FIRST_IR_WITH_OPSETS:
        diagnostics.insert(0, _NO_OPSETS.diagnostic(Site("", "opset_import", structure.file_size)))
    by_size = sorted(counts.totals.items(), key=lambda item: (-item[1].nbytes, item[0]))
    dtypes = {dtype: DataTypeTotals(t.tensors, t.parameters, t.nbytes) for dtype, t in by_size}
    operators, stored = _op_counts(counts), sum(t.parameter_count for t in dtypes.values())
    return Summary(
        ir_version=model.ir_version,
        opsets=dict(model.opsets),
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        metadata=dict(model.metadata),
        graph_name=counts.graph_name,
        file_size=structure.file_size,
        inputs=tuple(value for value in inputs if value.name not in defaults),
        optional_inputs=tuple(value for value in inputs if value.name in defaults),
        outputs=outputs,
        node_count=counts.node_count,
        total_node_count=structure.node_count,
        subgraph_count=counts.subgraph_count,
        function_count=counts.function_count,
        op_counts=operators,
        initializer_count=counts.initializer_count,
        initializer_bytes=counts.initializer_bytes,
        tensor_bytes=sum(totals.nbytes for totals in dtypes.values()),
        parameter_count=stored,
        logical_parameter_count=logical_parameter_count(model, operators, dtypes, stored),
        dtypes=dtypes,
        external_files=tuple(file for file, _ in files),
        diagnostics=tuple(diagnostics),
        tensors=tuple(counts.tensors),
    )


def _interface(
    counts: Counts, structure: Structure
) -> tuple[tuple[ValueInfo, ...], tuple[ValueInfo, ...]]:
    """Copy the inputs and outputs, so that ten thousand summaries keep no file mapped."""
    if structure.oddities:  # merged shapes may pass the rank limit, which a copy does not have
        for value in counts.inputs + counts.outputs:
            _ = value.shape
    graph = plain_record("Graph", input=tuple(counts.inputs), output=tuple(counts.outputs))
    copy = cast(Graph, detached(graph))
    return copy.inputs, copy.outputs


def _op_counts(counts: Counts) -> dict[str, int]:
    by_id: dict[str, int] = {}
    for domain, operators in counts.operators.items():
        for name, count in operators.items():
            key = operator_id(domain, name) if domain else name
            by_id[key] = by_id.get(key, 0) + count
    return dict(sorted(sorted(by_id.items()), key=itemgetter(1), reverse=True))


def _external_files(
    counts: Counts, files: DataFiles | None
) -> Iterator[tuple[ExternalFile, Diagnostic | None]]:
    """Yield each data file in order of use, with what is wrong with it."""
    by_location = defaultdict(list)
    for entry in counts.tensors:
        if entry.file is not None:
            by_location[entry.file].append(entry)
    by_file = defaultdict(list)
    for location in by_location:
        by_file[tidied(location)].append(location)
    blobs: defaultdict[str, list[Blob]] = defaultdict(list)
    for tensor in counts.prepacked:
        blobs[tidied(location_of(tensor) or "")] += blobs_of(tensor)
    if files is not None:
        files.look_up(by_location)
    for file, spellings in by_file.items():
        entries = [entry for location in spellings for entry in by_location[location]]
        error = next(filter(None, map(counts.errors.get, spellings)), None)
        yield _examine(spellings[0], entries, blobs[file], files, error)


def _examine(
    location: str,
    entries: list[TensorEntry],
    blobs: list[Blob],
    files: DataFiles | None,
    error: Diagnostic | None,
) -> tuple[ExternalFile, Diagnostic | None]:
    ranges = [(e.offset, e.offset + e.length) for e in entries if e.offset is not None]
    ranges += [(blob.offset, blob.offset + blob.length) for blob in blobs]
    ranges.sort()
    needed = max((end for _, end in ranges), default=0)
    size = None
    try:
        size = None if files is None else files.size_of(location)
    except OnnxError as found:
        error = found.diagnostic
    status: FileStatus = "unchecked" if size is None else "ok"
    if error:
        status = "missing" if error.code is Code.EXTERNAL_MISSING else "unusable"
    elif size is not None and size < needed:
        status = "short"
        error = _SHORT.diagnostic(location=quote(location), size=size, needed=needed)
    unused = None if size is None else size - _covered(ranges, size)
    return ExternalFile(location, status, len(entries), needed, size, unused), error


def _covered(ranges: Iterable[tuple[int, int]], size: int) -> int:
    """Count the bytes below `size` that sorted ranges cover. Tied weights share their bytes."""
    total = reached = 0
    for start, end in ranges:
        end = min(end, size)
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
