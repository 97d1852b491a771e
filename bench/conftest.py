"""Times fastonnx and its peers in one run, and prints the ratios as Markdown tables."""

import gc
from collections import defaultdict
from statistics import geometric_mean

import pytest

_ROWS = defaultdict(list)  # table -> rows of {column: text}
_RATIOS = defaultdict(list)  # (table, work) -> ratios against the first peer


class Table:
    """Collects the rows of one benchmark module."""

    def __init__(self, request, benchmark):
        self._title = request.module.__doc__.splitlines()[0].rstrip(".")
        self._benchmark = benchmark

    def seconds(self, call, *, rounds=9, setup=None):
        """Return the median time of a call, after one warm-up. `setup` is not timed."""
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
        self._benchmark._mode = "timed"
        return timer.stats.stats.median

    def compare(self, work, subject, ours, peers, *, target, floor=None, rounds=9, setup=None):
        """Add a row: our time, how many times longer each of `peers` takes, and the floor."""
        own = self.seconds(ours, rounds=rounds, setup=setup)
        ratios = {
            name: self.seconds(call, rounds=min(rounds, 5), setup=setup) / own
            for name, call in peers.items()
        }
        _RATIOS[self._title, work].append(next(iter(ratios.values())))
        cells = {f"against {name}": f"{ratio:.1f}x" for name, ratio in ratios.items()}
        if floor:
            cells["floor"] = f"{self.seconds(floor, rounds=rounds, setup=setup) * 1e3:,.2f} ms"
        self.add(work, subject, fastonnx=f"{own * 1e3:,.2f} ms", **cells, target=target)

    def add(self, work, subject, **cells):
        """Add a row of figures that are already text."""
        _ROWS[self._title].append({"work": work, "on": subject, **cells})


@pytest.fixture
def table(request, benchmark):
    return Table(request, benchmark)


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    for title, rows in _ROWS.items():
        columns = list(dict.fromkeys(column for row in rows for column in row))
        columns.sort(key=lambda column: (column == "target", column == "floor"))
        write(f"\n### {title}\n")
        write(f"| {' | '.join(column.capitalize() for column in columns)} |")
        write("|---" * len(columns) + "|")
        for row in rows:
            write(f"| {' | '.join(row.get(column, '') for column in columns)} |")
        for (owner, work), ratios in _RATIOS.items():
            if owner == title and len(ratios) == 5:
                write(f"\nGeometric mean for {work}: {geometric_mean(ratios):.1f}x")
