"""The parts of the page that say what a model is and holds. They need no script."""

from collections.abc import Iterator

from fastonnx.io.scanning.summary import Summary
from fastonnx.render.facts import file_state, headline, type_text
from fastonnx.render.markup import Markup, joined, tag
from fastonnx.render.page.tables import bar, clipped, section, table
from fastonnx.render.units import human_bytes, human_count


def heading(title: str, verdict: Markup) -> Markup:
    """Return the file's name, with the verdict of the check."""
    return tag("div", tag("h1", title), verdict, class_="title")


def header(summary: Summary, heading: Markup) -> Markup:
    """Return the main figures and facts."""
    figures = {
        "parameters": human_count(summary.logical_parameter_count or summary.parameter_count),
        "of weights": human_bytes(summary.tensor_bytes),
        "nodes": f"{summary.total_node_count:,}",
        "operator types": f"{len(summary.op_counts):,}",
    }
    cards = (tag("li", tag("b", figure), label) for label, figure in figures.items())
    facts = {"File size": human_bytes(summary.file_size), **headline(summary)}
    pairs = (joined([tag("dt", label), tag("dd", clipped(text))]) for label, text in facts.items())
    return tag("header", tag("div", heading, tag("ul", *cards, class_="cards")), tag("dl", *pairs))


def interface(summary: Summary) -> Markup:
    """Return the inputs and outputs, as they are declared."""
    groups = {
        "Input": summary.inputs,
        "Output": summary.outputs,
        "Input with a default": summary.optional_inputs,
    }
    tables = (
        table([title, "Type"], ([value.name, type_text(value)] for value in values), "values")
        for title, values in groups.items()
    )
    return section("Interface", joined(tables), id="interface")


def contents(summary: Summary) -> Markup:
    """Return the operators, beside the data types, the data files and the metadata."""
    counts = summary.op_counts
    largest = max(counts.values(), default=0)
    rows = ([name, f"{count:,}", bar(count, largest)] for name, count in counts.items())
    operators = table(["Operator", "Nodes", ""], rows, "figures barred")
    left = section("Operators", operators, id="operators")
    return tag("div", left, tag("div", *_details(summary)), class_="pair")


def _details(summary: Summary) -> Iterator[Markup]:
    largest = max((totals.nbytes for totals in summary.dtypes.values()), default=0)
    types = (
        [str(dtype), f"{tensors:,}", human_count(elements), human_bytes(size), bar(size, largest)]
        for dtype, (tensors, elements, size) in summary.dtypes.items()
    )
    titles = ["Type", "Tensors", "Parameters", "Size", ""]
    yield section("Data types", table(titles, types, "figures barred"))
    data = (
        [file.location, f"{file.tensor_count:,}", human_bytes(file.needed_bytes), file_state(file)]
        for file in summary.external_files
    )
    yield section("Data files", table(["File", "Tensors", "Needed", "State"], data, "figures"))
    yield section("Metadata", table(["Key", "Value"], summary.metadata.items()))
