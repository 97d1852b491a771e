"""Writes a diagram in Graphviz's DOT language."""

from collections.abc import Iterator, Sequence

from fastonnx._text import abridged, printable
from fastonnx.render.diagram import Arrow, Box, Cluster, Diagram, Kind

_LONGEST_LABEL = 48
_LONGEST_NOTE = 400
_FONT = 'fontname="Helvetica,Arial,sans-serif"'
_FAINT = "#5b6472"
_FRAME_FILLS = ("#f6f8fb", "#ffffff")
_IN_MARKUP = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "]": "&#93;", "\\": "\\\\"})
# Graphviz reads the escapes of a tooltip twice.
_IN_NOTE = str.maketrans({"&": "&amp;", '"': '\\"', "\\": "\\" * 4})
_LOOKS: dict[Kind, str] = {
    "input": 'fillcolor="#dcf5e4" color="#4c9f70"',
    "output": 'fillcolor="#fdebd3" color="#d08a2e"',
    "elsewhere": 'style="rounded,dashed" color="#9aa3b0"',
    "node": 'fillcolor="#ffffff" color="#9aa3b0"',
    "weighted": 'fillcolor="#e1edfd" color="#5b8fd9"',
    "focus": 'fillcolor="#fff3b0" color="#b58900" penwidth=2',
    "folded": 'fillcolor="#ebe6fb" color="#8672cf" penwidth=1.5 margin="0.2,0.08"',
}


def dot_text(diagram: Diagram, *, horizontal: bool = False) -> str:
    """Return the DOT source. Nothing from the model is an identifier or markup in it."""
    lines = [
        "digraph model {",
        f"  graph [{_FONT} fontsize=11 rankdir={'LR' if horizontal else 'TB'} newrank=true"
        ' nodesep=0.25 ranksep=0.3 pad=0.2 tooltip=" "]',
        f'  node [{_FONT} fontsize=11 fontcolor="#1c2330" shape=box style="rounded,filled"'
        ' height=0.3 margin="0.12,0.05"]',
        f'  edge [{_FONT} fontsize=9 fontcolor="{_FAINT}" color="#7c8696" arrowsize=0.6]',
        *_members(diagram.members, "cluster", 1),
        *map(_arrow, diagram.arrows),
        "}",
    ]
    return "\n".join(lines) + "\n"


def cluster_name(parent: str, number: int) -> str:
    """Return the name of a frame, by its place in its parent. The root is `cluster`."""
    return f"{parent}_{number}"


def _members(members: Sequence[Cluster | Box], parent: str, depth: int) -> Iterator[str]:
    indent = "  " * depth
    for number, member in enumerate(members):
        if isinstance(member, Box):
            yield indent + _box(member)
            continue
        name = cluster_name(parent, number)
        yield f"{indent}subgraph {name} {{"
        yield (
            f'{indent}  graph [label=<{_markup(member.title)}> labeljust=l style="rounded,filled"'
            f' color="#c9d0db" fillcolor="{_FRAME_FILLS[1 - depth % 2]}" fontcolor="{_FAINT}"]'
        )
        yield from _members(member.members, name, depth + 1)
        yield f"{indent}}}"


def _box(box: Box) -> str:
    title = _markup(box.title)
    small = f'<font point-size="9" color="{_FAINT}">{{}}</font>'
    lines = [title if box.kind == "elsewhere" else f"<b>{title}</b>"]
    lines += [small.format(_markup(detail)) for detail in box.details]
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
    return f"{box.id} [label=<{label}> tooltip={_note(box.note)} {_LOOKS[box.kind]}]"


def _arrow(arrow: Arrow) -> str:
    label = f" label=<  {_markup(arrow.label)}>" if arrow.label else ""
    style = " style=dashed" if arrow.captured else ""
    note = _note(", ".join(arrow.values))
    return f"  {arrow.tail} -> {arrow.head} [tooltip={note}{label}{style}]"


def short(text: str, length: int = _LONGEST_LABEL) -> str:
    """Return printable text of at most `length` characters."""
    return abridged(printable(abridged(text, length)), length)


def _markup(text: str) -> str:
    """Escape text for an HTML-like label, where Graphviz also expands `\\N` and the like."""
    return short(text).translate(_IN_MARKUP) or " "


def _note(text: str) -> str:
    return f'"{short(text, _LONGEST_NOTE).translate(_IN_NOTE) or " "}"'
