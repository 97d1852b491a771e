"""Writes one run's tables into docs/reference/benchmarks.md, and redraws the README's chart."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import cpuinfo

from bench.chart import chart

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- make bench writes all below this line -->"


def write_tables(tables):
    """Put tables, by title, in the place of those that the page has. Each names its machine."""
    packages = ", ".join(f"{n} {version(n)}" for n in ("onnx", "protobuf", "onnx-ir", "numpy"))
    machine = (
        f"Measured on {cpuinfo.get_cpu_info()['brand_raw']} ({os.cpu_count()} cores), "
        f"{platform.system()}, Python {platform.python_version()}, {packages}."
    )
    page = DOCS / "reference/benchmarks.md"
    method, _, old = page.read_text().partition(MARK)
    kept = {text.partition("\n")[0]: f"\n## {text}" for text in old.split("\n## ")[1:]}
    tables = kept | {title: f"{text}\n{machine}\n" for title, text in tables.items()}
    titles = sorted(tables, key=lambda title: (title != "Loading", title))
    page.write_text(f"{method}{MARK}\n" + "".join(map(tables.get, titles)))
    (DOCS / "speed.svg").write_text(chart(page.read_text()))
