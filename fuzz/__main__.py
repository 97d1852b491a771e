"""`python -m fuzz FOLDER [TARGET...] [libFuzzer flags]` runs targets in turn, by default all.

Inputs that reach new code, and any that fails, are kept in FOLDER. `make fuzz` sets this up.
"""

import multiprocessing
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fastonnx"]):
    import fastonnx

    for name in fastonnx.__all__:  # parts that load on first use must load now
        getattr(fastonnx, name)
    from fastonnx.ops.definitions import definitions

    definitions()

from fuzz.targets import TARGETS


def forked(job, *arguments):
    """libFuzzer ends the process that it runs in, and instrumenting another takes a minute."""
    child = multiprocessing.get_context("fork").Process(target=job, args=arguments)
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(1)


def seed(folder):
    from fuzz.seeds import write_seeds  # it starts a thread of onnxruntime's, which no fork keeps

    write_seeds(folder / "seeds")


def run(folder, target, flags):
    print(f"Fuzzing {target}", flush=True)
    corpus = folder / target
    corpus.mkdir(exist_ok=True)
    flags = [f"-artifact_prefix={corpus}-", "-max_len=8192", "-timeout=20", *flags]
    start = folder / "seeds" / ("weights" if target == "weights" else "models")
    atheris.Setup([sys.argv[0], *flags, str(corpus), str(start)], TARGETS[target])
    atheris.Fuzz()


folder, words = Path(sys.argv[1]), sys.argv[2:]
flags = [word for word in words if word.startswith("-")]
if not (folder / "seeds").exists():
    forked(seed, folder)
for target in [word for word in words if word not in flags] or TARGETS:
    forked(run, folder, target, flags)
