"""Shows what is in a model and how long loading it takes. With no argument it fetches MiniLM."""

import subprocess
import sys
import time

import numpy  # noqa: F401  (imported here so that the timing does not include it)

import fastonnx

if len(sys.argv) > 1:
    path = sys.argv[1]
else:
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

info = subprocess.run([sys.executable, "-m", "fastonnx", "info", "--", path])
if info.returncode:
    sys.exit(info.returncode)

start = time.perf_counter()
model = fastonnx.load(path)
print(f"\nfastonnx.load took {(time.perf_counter() - start) * 1e3:.2f} ms.")
try:
    start = time.perf_counter()
    arrays = [tensor.numpy() for tensor in model.graph.initializers.values()]
    elapsed = time.perf_counter() - start
except fastonnx.OnnxError as error:
    sys.exit(str(error))
size = sum(array.nbytes for array in arrays)
print(f"Its {len(arrays):,} initializers ({size:,} bytes) became arrays in {elapsed * 1e3:.2f} ms.")
