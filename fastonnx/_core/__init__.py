"""The Cython core. Nothing here is public under this name."""

import sys
from importlib import import_module

# Cython also files its shared helpers under their bare name, which a user's own module may have.
if import_module("fastonnx._core._shared") is sys.modules.get("_shared"):
    del sys.modules["_shared"]
