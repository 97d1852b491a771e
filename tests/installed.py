"""Uses an installed fastonnx from outside the checkout: `python tests/installed.py [MODEL]`.

Without a model it takes one from the onnx package.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import fastonnx

if len(sys.argv) > 1:
    path = sys.argv[1]
else:
    import onnx

    path = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"

assert Path(fastonnx.__file__).is_relative_to(sysconfig.get_path("platlib")), fastonnx.__file__
command = Path(sysconfig.get_path("scripts"), "fastonnx")
# Between them, these use each kind of data file that the package carries.
for arguments in (["info"], ["check", "--full"], ["cost"], ["report", "--output", "-"]):
    assert subprocess.run([command, *arguments, path], check=True, capture_output=True).stdout
model = fastonnx.load(path)
small = fastonnx.load(
    fastonnx.to_bytes(
        fastonnx.set_precision(fastonnx.simplify(model), "float16", on_overflow="clamp")
    )
)
assert fastonnx.check(small, full=True).ok
assert len(small.graph.nodes) <= len(model.graph.nodes)
tensors = list(model.all_tensors())
assert sum(t.numpy().nbytes for t in tensors) == sum(t.nbytes for t in tensors) > 0
print(f"fastonnx {fastonnx.__version__} read {len(tensors)} tensors")
