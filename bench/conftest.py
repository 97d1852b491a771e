"""Times fastonnx and its peers in one run, and prints the ratios as Markdown tables."""

import ctypes
import gc
from collections import defaultdict
from statistics import geometric_mean, median

import pytest

from bench import publish
from tests.support.corpus import REAL_MODELS
from tests.support.exports import EXPORTS

_ROWS = defaultdict(list)  # table -> rows of {column: text}
_RATIOS = defaultdict(dict)  # (table, work) -> subject -> ratio against the first peer
_TURNS = 3
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def pytest_sessionstart():
    """Have glibc keep its heap. Else onnx's time depends on whether it must fault that in anew."""
    libc = ctypes.CDLL(None)
    assert libc.mallopt(_M_MMAP_MAX, 0)
    assert libc.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)


class Table:
    """Collects the rows of one benchmark module."""

    def __init__(self, request, benchmark):
        self._title = request.module.__doc__.splitlines()[0].rstrip(".")
        self._benchmark = benchmark
        benchmark._mode = "copied"  # or it would warn that it was never used

    def seconds(self, call, *, rounds=9, setup=None):
        """Return the median time of a call, after one warm-up. `setup` is not timed."""
        return median(self._times(call, rounds, setup))

    def _times(self, call, rounds, setup):
        # A pytest-benchmark fixture times once, so each call gets a fresh copy of it.
        timer = object.__new__(type(self._benchmark))
        vars(timer).update(vars(self._benchmark), _add_stats=lambda stats: None, _mode=None)
        gc.collect()

        def prepare():
            if setup:
                setup()

        def run():
            call()  # the result is dropped inside the timing, so freeing and unmapping count

        timer.pedantic(run, setup=prepare, rounds=rounds, warmup_rounds=1)
        return timer.stats.stats.data

    def compare(self, work, subject, ours, peers, *, target, floor=None, rounds=9, setup=None):
        """Add a row: our time, how many times longer each of `peers` takes, and the floor."""
        calls = {"fastonnx": ours, **peers} | ({"floor": floor} if floor else {})
        times = defaultdict(list)
        # The sides take turns, so that a slow spell of the machine does not fall on one alone.
        for _ in range(_TURNS):
            for name, call in calls.items():
                count = min(rounds, 6) if name in peers else rounds
                times[name] += self._times(call, max(count // _TURNS, 1), setup)
        own = median(times["fastonnx"])
        ratios = {name: median(times[name]) / own for name in peers}
        _RATIOS[self._title, work][subject] = next(iter(ratios.values()))
        cells = {f"against {name}": f"{ratio:.1f}x" for name, ratio in ratios.items()}
        if floor:
            cells["floor"] = f"{median(times['floor']) * 1e3:,.2f} ms"
            cells["times the floor"] = f"{own / median(times['floor']):.1f}"
        self.add(work, subject, fastonnx=f"{own * 1e3:,.2f} ms", **cells, target=target)
        return ratios

    def rate(self, work, subject, ratio):
        """Set the ratio that a row has in the mean, which is else that of its first peer."""
        _RATIOS[self._title, work][subject] = ratio

    def add(self, work, subject, **cells):
        """Add a row of figures that are already text."""
        _ROWS[self._title].append({"work": work, "on": subject, **cells})


@pytest.fixture
def table(request, benchmark):
    return Table(request, benchmark)


def _markdown(title, rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns.sort(key=lambda column: (column == "target", column.endswith("floor")))
    lines = [
        [c if c == "fastonnx" else c[0].upper() + c[1:] for c in columns],
        ["---"] * len(columns),
    ]
    lines += [[row.get(column, "") for column in columns] for row in rows]
    text = f"\n## {title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    means = [
        f"- {work}: {geometric_mean(ratios):.1f}x\n"
        for (owner, work), ratios in _on_real_models().items()
        if owner == title
    ]
    return text + ("\nGeometric means over the real models:\n\n" + "".join(means) if means else "")


def _on_real_models():
    return {
        key: [ratio for name, ratio in ratios.items() if name in EXPORTS]
        for key, ratios in _RATIOS.items()
        if REAL_MODELS.keys() <= ratios.keys()
    }


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    """Print the tables. Those of a clean run of whole files also go into the docs."""
    tables = {title: _markdown(title, rows) for title, rows in _ROWS.items()}
    terminalreporter.write("".join(tables.values()))
    if (
        tables
        and exitstatus == 0
        and not config.option.keyword
        and "::" not in "".join(config.args)
    ):
        publish.write_tables(tables)
