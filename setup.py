"""Builds the Cython core. Everything else about the package is in pyproject.toml."""

import os
import sys
from pathlib import Path
from runpy import run_path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("fastonnx/_core")
SHARED = "fastonnx._core._shared"  # Cython's own helpers, compiled once for all modules
HEADERS = sorted(path.as_posix() for path in CORE.rglob("*.h"))
FLAGS = ["-g0", "-fvisibility=hidden"]
IS_GCC = sys.platform == "linux" and "clang" not in os.environ.get("CC", "")
# Has gcc inline the steps of the wire reader, which keeps its cursor in registers.
INLINING = ["--param=max-inline-insns-single=200"]
# The checker has so many readers that gcc's usual budget runs out before the hot ones.
MORE_INLINING = ["--param=max-inline-insns-single=400", "--param=inline-unit-growth=120"]


def flags(module):
    """-O3 doubles the compiler's time, and pays only in the loops over a tensor's elements.

    There is no -march: vector code is compiled per function and chosen at run time.
    """
    # A fused multiply-add rounds differently, and every CPU must give the same bytes.
    level = ["-O3", "-ffp-contract=off"] if module == "kernels" else ["-O2"]
    inlining = (MORE_INLINING if module == "checker" else INLINING) if IS_GCC else []
    return [] if sys.platform == "win32" else [*level, *FLAGS, *inlining]


extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [path.as_posix()],
        include_dirs=[CORE.as_posix()],
        depends=HEADERS,
        extra_compile_args=flags(path.stem),
    )
    for path in sorted(CORE.parent.rglob("*.pyx"))
]


def write_field_numbers():
    messages = run_path(f"{CORE}/schema/messages.py")["MESSAGES"]
    text = run_path(f"{CORE}/schema/numbering.py")["constants"](messages)
    path = CORE / "schema/fields.pxd"
    if not path.exists() or path.read_text() != text:  # a new date would rebuild everything
        path.write_text(text)


if __name__ == "__main__":  # not in the workers that cythonize starts
    write_field_numbers()
    setup(
        ext_modules=cythonize(
            [*extensions, Extension(SHARED, [], extra_compile_args=flags(SHARED))],
            build_dir="build/cython",
            nthreads=os.cpu_count(),
            quiet=True,
            shared_utility_qualified_name=SHARED,
            shared_utility_features_disabled=["MemoryView", "AutoPickle"],
            # Not freethreading_compatible: records fill their caches under the GIL alone.
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "cdivision": True,
                "annotation_typing": False,
                "emit_code_comments": False,
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
