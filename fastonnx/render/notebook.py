"""A model's summary for Jupyter."""

from collections import Counter
from collections.abc import Sequence

from fastonnx._core.records.walk import find_all
from fastonnx._text import abridged, plural
from fastonnx.analysis.inventory import operator_name
from fastonnx.model.model import Model
from fastonnx.model.stored import stored_count
from fastonnx.model.value_info import ValueInfo
from fastonnx.render.facts import interface_rows, producer_text, versions_text, weights_text
from fastonnx.render.markup import Markup, joined, tag

_MOST_LISTED = 8
_LONGEST_TEXT = 200
# Styles are inline and set no colour, as notebooks strip style sheets and have dark themes.
_CELL = "text-align:left;vertical-align:top;padding:2px 12px 2px 0;overflow-wrap:anywhere"
_FAINT = "opacity:.65;font-weight:normal;white-space:nowrap"


def summary_html(model: Model) -> str:
    """Return a small table about a model, edited or not. No weight is read."""
    tensors = list(model.all_tensors())
    operators = Counter(map(operator_name, model.all_nodes()))
    frequent = [f"{_cut(name)} {count:,}" for name, count in operators.most_common(_MOST_LISTED)]
    indices = {sparse.indices for sparse in find_all(model, "SparseTensor")}
    parameters = sum(stored_count(tensor) for tensor in tensors if tensor not in indices)
    nbytes = sum(tensor.nbytes for tensor in tensors)
    rows = {
        "Producer": _cut(producer_text(model)),
        "Versions": _cut(versions_text(model)),
        "Inputs": _values(model.graph.required_inputs),
        "Outputs": _values(model.graph.outputs),
        "Operators": ", ".join(frequent + _more(len(operators))),
        "Weights": weights_text(parameters, len(tensors), nbytes),
    }
    cells = (
        tag("tr", tag("th", label, style=f"{_CELL};{_FAINT}"), tag("td", text, style=_CELL))
        for label, text in rows.items()
        if text
    )
    counted = tag("span", f" ONNX model, {plural(operators.total(), 'node')}", style=_FAINT)
    heading = tag("div", tag("strong", _cut(model.graph.name)), counted)
    # The classes keep MathJax from reading `$` in a name as a formula.
    return str(tag("div", heading, tag("table", *cells), class_="tex2jax_ignore mathjax_ignore"))


def _values(values: Sequence[ValueInfo]) -> Markup:
    rows = interface_rows(values, _MOST_LISTED)
    lines = [joined([tag("code", _cut(name)), f" {_cut(t)}"]) for name, t in rows[:_MOST_LISTED]]
    return joined(tag("div", line) for line in [*lines, *_more(len(rows))])


def _more(count: int) -> list[str]:
    return [f"and {count - _MOST_LISTED:,} more"] if count > _MOST_LISTED else []


def _cut(text: str) -> str:
    return abridged(text, _LONGEST_TEXT)
