"""A model's main facts in words, the same on a terminal, on a page and in a notebook."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fastonnx._text import plural
from fastonnx.io.scanning.summary import ExternalFile, Summary
from fastonnx.model.model import Model
from fastonnx.model.value_info import ValueInfo
from fastonnx.render.units import family, human_bytes, human_count


def producer_text(model: Model | Summary) -> str:
    """Return the program that wrote the model, with its version."""
    return f"{model.producer_name} {model.producer_version}".strip()


def opsets_text(opsets: Mapping[str, int]) -> str:
    """Return `17, com.microsoft 1`: ONNX's own opset comes first, and needs no name."""
    return ", ".join(f"{domain} {opsets[domain]}".strip() for domain in sorted(opsets))


def versions_text(model: Model | Summary) -> str:
    """Return the IR version and the opsets."""
    opsets = f"opset {opsets_text(model.opsets)}" if model.opsets else "no opsets"
    return f"IR {model.ir_version}, {opsets}"


def weights_text(parameters: int, tensors: int, nbytes: int, logical: int | None = None) -> str:
    """Return how much a model's tensors hold."""
    counted = f"{human_count(parameters)} parameter{'s' * (parameters != 1)}"
    if logical is not None:
        counted = f"{human_count(logical)} parameters, packed as {human_count(parameters)}"
    return f"{counted} in {plural(tensors, 'tensor')}, {human_bytes(nbytes)}" if tensors else "none"


def headline(summary: Summary) -> dict[str, str]:
    """Return the facts that have a line each, by their labels. What a model omits is left out."""
    parts = [plural(summary.total_node_count, "node")]
    if summary.node_count != summary.total_node_count:
        parts[0] += f" ({summary.node_count:,} in the main graph)"
    nested = {"subgraph": summary.subgraph_count, "function": summary.function_count}
    parts += [plural(count, noun) for noun, count in nested.items() if count]
    version = f"version {summary.model_version}" if summary.model_version else ""
    facts = {
        "Producer": producer_text(summary),
        "Model": f"{summary.domain} {version}".strip(),
        "Versions": versions_text(summary),
        "Graph": ", ".join(filter(None, [summary.graph_name, *parts])),
        "Weights": weights_text(
            summary.parameter_count,
            len(summary.tensors),
            summary.tensor_bytes,
            summary.logical_parameter_count,
        ),
        "About": " ".join(summary.doc_string.split()),
    }
    return {label: text for label, text in facts.items() if text}


def type_text(value: ValueInfo) -> str:
    """Return a value's type, or `?` if it has none."""
    return str(value.type or "?")


def interface_rows(values: Sequence[ValueInfo], most: int | None) -> list[tuple[str, str]]:
    """Return names and types. If over `most`, `past.0` and `past.1` of one type share a row."""
    if most is None or len(values) <= most:
        return [(value.name, type_text(value)) for value in values]
    families = defaultdict(list)
    for value in values:
        families[family(value.name), type_text(value)].append(value.name)
    return [
        (names[0] if len(names) == 1 else f"{pattern} ({len(names):,})", type_)
        for (pattern, type_), names in families.items()
    ]


def file_state(file: ExternalFile) -> str:
    """Return what a scan found of a data file."""
    if file.status == "ok" and file.unused_bytes:
        return f"ok, {human_bytes(file.unused_bytes)} unused"
    return file.status
