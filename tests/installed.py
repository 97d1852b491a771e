"""Uses an installed fastonnx from outside the checkout: `python tests/installed.py [MODEL]`.

Without a model it takes one from the onnx package. With one, onnx must not be installed.
"""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import fastonnx


def run(*arguments):
    command = Path(sysconfig.get_path("scripts"), "fastonnx")
    return subprocess.run([command, *arguments], check=True, stdout=subprocess.PIPE).stdout


if len(sys.argv) > 1:
    path = sys.argv[1]
    assert not any(map(find_spec, ["onnx", "onnxruntime", "google"])), "the environment is not bare"
else:
    path = Path(find_spec("onnx").origin).parent / "backend/test/data/light/light_resnet50.onnx"

assert Path(fastonnx.__file__).is_relative_to(sysconfig.get_path("platlib")), fastonnx.__file__
# Between them, these use each kind of data file that the package carries.
for arguments in (["info"], ["check", "--full"], ["cost"], ["report", "--output", "-"]):
    assert run(*arguments, path)
with TemporaryDirectory() as folder:
    output = Path(folder, "simple.onnx")
    run("simplify", path, output)
    run("convert", output, output, "--metadata", "tried=yes")
    simple = fastonnx.load(output, mmap=False)
assert simple.metadata["tried"] == "yes"
model = fastonnx.load(path)
assert len(simple.graph.nodes) < len(model.graph.nodes)
half = fastonnx.set_precision(simple, "float16", on_overflow="clamp")
assert fastonnx.check(fastonnx.load(fastonnx.to_bytes(half)), full=True).ok
tensors = list(model.all_tensors())
assert sum(t.numpy().nbytes for t in tensors) == sum(t.nbytes for t in tensors) > 0
print(f"fastonnx {fastonnx.__version__} read {len(tensors)} tensors")
