"""The command line, as a whole process.

The floor is an interpreter that starts and does nothing. Every process runs in an empty virtual
environment: the `.pth` files of a developer's would double the floor, and so halve the ratio.
"""

import compileall
import resource
import subprocess
import venv
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import median

import numpy as np

from tests.support.commands import environment
from tests.support.corpus import REAL_MODELS, real_model
from tests.support.programs import ROOT

TURNS = 41
SCRIPT = "import sys; from fastonnx.cli.main import main; sys.exit(main())"  # as pip writes it
# What any command pays that has options, type hints and a dataclass. It exits as ours does.
STANDARD_LIBRARY = "import argparse, dataclasses, gc, locale, typing; gc.freeze()"


def processor_times(programs, folder):
    """Return the median time of each `python -c` program. They take turns, a call at a time."""
    compileall.compile_dir(ROOT / "fastonnx", quiet=1)  # as an installer does
    venv.create(folder, symlinks=True)
    # numpy's idle threads would count against it.
    packages = f"{ROOT}:{Path(np.__file__).parents[1]}"
    variables = environment(PYTHONPATH=packages, OPENBLAS_NUM_THREADS="1")
    times = defaultdict(list)
    for turn in range(TURNS):
        # A process is slower after one that has emptied the caches, so the order changes.
        for name, arguments in Random(turn).sample(list(programs.items()), len(programs)):
            command = [folder / "bin/python", "-c", *arguments]
            before = children_time()
            subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)
            times[name].append(children_time() - before)
    return {name: median(seconds) for name, seconds in times.items()}


def children_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def test_commands_into_a_pipe(table, tmp_path):
    calls = [*(("info", name) for name in REAL_MODELS), ("check", "minilm"), ("scan", "minilm")]
    programs = {(command, name): [SCRIPT, command, real_model(name)] for command, name in calls}
    programs |= {"floor": ["pass"], "numpy": ["import numpy"], "library": [STANDARD_LIBRARY]}
    seconds = processor_times(programs, tmp_path)

    def add(work, subject, own, target=""):
        cells = {
            "fastonnx": f"{own * 1e3:,.1f} ms",
            "against `import numpy`": f"{seconds['numpy'] / own:.1f}x",
            "floor": f"{seconds['floor'] * 1e3:,.1f} ms",
            "times the floor": f"{own / seconds['floor']:.1f}",
        }
        table.add(work, subject, **cells, target=target)
        table.rate(work, subject, seconds["numpy"] / own)

    for command, name in calls:
        target = "4 times the floor" if command == "info" else ""
        add(f"`fastonnx {command}` into a pipe", name, seconds[command, name], target)
    add("only importing `argparse`, `dataclasses` and `typing`", "", seconds["library"])
