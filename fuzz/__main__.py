"""`python -m fuzz FOLDER TARGET [libFuzzer flags]` runs one target. `make fuzz` sets this up.

Inputs that reach new code, and any that fails, are kept in FOLDER.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fastonnx"]):
    import fastonnx

    for name in fastonnx.__all__:  # parts that load on first use must load now
        getattr(fastonnx, name)
    from fastonnx.passes.evaluation import kernels

    kernels()

from fuzz.seeds import write_seeds
from fuzz.targets import TARGETS

folder, target, *flags = sys.argv[1:]
seeds, corpus = Path(folder, "seeds"), Path(folder, target)
if not seeds.exists():
    write_seeds(seeds)
corpus.mkdir(exist_ok=True)
flags = [f"-artifact_prefix={corpus}-", "-max_len=8192", "-timeout=20", *flags]
start = seeds / ("weights" if target == "weights" else "models")
atheris.Setup([sys.argv[0], *flags, str(corpus), str(start)], TARGETS[target])
atheris.Fuzz()
