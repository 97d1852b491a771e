"""Draws the README's chart from the tables: a dot for each real model, on a log scale."""

from math import log10

from tests.support.corpus import REAL_MODELS

# A job's label, its name in the tables, and the peers to show.
_JOBS = [
    ("load", "`load`", ["onnx", "onnx-ir"]),
    ("load, with a cold page cache", "`load`, cold page cache", ["onnx"]),
    ("every weight as an array", "`load`, every initializer as an array", ["onnx", "safetensors"]),
    ("read every weight byte", "the same, then read every byte", ["onnx"]),
    ("walk every node", "`load`, walk every node", ["onnx", "onnx-ir"]),
    ("scan", "`scan`", ["onnx.load"]),
    ("check", "`check`", ["onnx"]),
    ("check, with every shape", "`check --full`", ["onnx"]),
    ("infer shapes", "`Shapes`", ["onnx"]),
    ("simplify, file to file", "`simplify`, file to file", ["onnxsim", "onnxslim"]),
    ("to float16, file to file", "to float16, file to file", ["onnxruntime"]),
]
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f }
.note { fill: #57606a; font-size: 12px }
line { stroke: #d0d7de }
.par { stroke: #57606a }
.range { stroke: #9ec5f8; stroke-width: 10; stroke-linecap: round }
circle { fill: #0b5cd5 }
"""
_PEER, _LEFT, _DECADE, _ROW, _WIDTH = 216, 330, 116, 24, 820


def chart(page):
    """Return the chart for the Markdown of the benchmark page, as SVG."""
    rows = list(_rows(page))
    lines = [(label, work, peer) for label, work, peers in _JOBS for peer in peers]
    bottom = 44 + _ROW * len(lines)
    title = "Times faster than each peer, on five real models"
    parts = [f'<text x="16" y="24" font-weight="600">{title}</text>']
    for ratio in (1, 3, 10, 30, 100, 300, 1000):
        x, style = _x(ratio), ' class="par"' * (ratio == 1)
        parts.append(f'<line{style} x1="{x}" x2="{x}" y1="40" y2="{bottom}"/>')
        parts.append(
            f'<text class="note" x="{x}" y="{bottom + 16}" text-anchor="middle">{ratio}x</text>'
        )
    for number, (label, work, peer) in enumerate(lines):
        ratios = [
            float(row[f"Against {peer}"].removesuffix("x"))
            for row in rows
            if row["Work"] == work and row["On"] in REAL_MODELS and f"Against {peer}" in row
        ]
        y, low, high = 56 + _ROW * number, min(ratios), max(ratios)
        if number == 0 or lines[number - 1][0] != label:
            parts.append(f'<text x="16" y="{y + 4}">{label}</text>')
        parts.append(f'<text class="note" x="{_PEER}" y="{y + 4}">{peer}</text>')
        parts.append(f'<line class="range" x1="{_x(low)}" x2="{_x(high)}" y1="{y}" y2="{y}"/>')
        parts += [f'<circle cx="{_x(ratio)}" cy="{y}" r="4"/>' for ratio in ratios]
        span = f"{_short(low)} to {_short(high)}x"
        parts.append(f'<text x="{_WIDTH - 16}" y="{y + 4}" text-anchor="end">{span}</text>')
    size = f'width="{_WIDTH}" height="{bottom + 28}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">\n<style>{_STYLE}</style>\n'
        f'<rect {size} rx="6" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _rows(page):
    columns = []
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if cells[:2] == ["Work", "On"]:
            columns = cells
        elif cells and columns:
            yield dict(zip(columns, cells, strict=True))


def _short(ratio):
    return f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}"


def _x(ratio):
    return round(_LEFT + _DECADE * min(log10(ratio), 3.1))
