"""Writes one run's tables into docs/benchmarks.md, and its chart for the README."""

import os
import platform
from importlib.metadata import version
from math import log10
from pathlib import Path

import cpuinfo

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- make bench writes all below this line -->"

_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f }
.note { fill: #57606a; font-size: 12px }
line { stroke: #d0d7de }
.range { stroke: #9ec5f8; stroke-width: 10; stroke-linecap: round }
circle { fill: #0b5cd5 }
"""
_LEFT, _DECADE, _ROW = 270, 130, 30


def write_tables(tables):
    """Put tables, by title, in the place of those that the page has."""
    packages = ", ".join(f"{n} {version(n)}" for n in ("onnx", "protobuf", "onnx-ir", "numpy"))
    machine = (
        f"Measured on {cpuinfo.get_cpu_info()['brand_raw']} ({os.cpu_count()} cores), "
        f"{platform.system()}, Python {platform.python_version()}, {packages}."
    )
    page = DOCS / "benchmarks.md"
    method, _, old = page.read_text().partition(MARK)
    tables = {text.partition("\n")[0]: f"\n## {text}" for text in old.split("\n## ")[1:]} | tables
    titles = sorted(tables, key=lambda title: (title != "Loading", title))
    page.write_text(f"{method}{MARK}\n\n{machine}\n" + "".join(map(tables.get, titles)))


def write_chart(ratios):
    """Draw, for each job, a dot for each model's ratio against onnx, on a log scale."""
    bottom = 44 + _ROW * len(ratios)
    parts = [
        '<text x="16" y="24" font-weight="600">Times faster than onnx, on five real models</text>'
    ]
    for ratio in (1, 3, 10, 30, 100, 300, 1000):
        x = _x(ratio)
        parts.append(f'<line x1="{x}" x2="{x}" y1="40" y2="{bottom}"/>')
        parts.append(
            f'<text class="note" x="{x}" y="{bottom + 16}" text-anchor="middle">{ratio}x</text>'
        )
    for row, (job, values) in enumerate(ratios.items()):
        y = 58 + _ROW * row
        low, high = min(values), max(values)
        parts.append(f'<text x="16" y="{y + 4}">{job.replace("`", "")}</text>')
        parts.append(f'<line class="range" x1="{_x(low)}" x2="{_x(high)}" y1="{y}" y2="{y}"/>')
        parts += [f'<circle cx="{_x(value)}" cy="{y}" r="4"/>' for value in values]
        label = f"{low:.1f} to {high:.1f}x"
        parts.append(f'<text x="780" y="{y + 4}" text-anchor="end">{label}</text>')
    size = f'width="796" height="{bottom + 28}"'
    (DOCS / "speed.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">\n<style>{_STYLE}</style>\n'
        f'<rect {size} rx="6" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _x(ratio):
    return round(_LEFT + _DECADE * min(log10(ratio), 3.1))
