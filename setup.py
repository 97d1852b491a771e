"""Builds the Cython core. Everything else about the package is in pyproject.toml."""

import os
import sys
from pathlib import Path
from runpy import run_path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("fastonnx/_core")
HEADERS = sorted(path.as_posix() for path in CORE.rglob("*.h"))
# -O3 inlines the steps of the wire reader, which keeps its cursor in registers.
# No -march flag: vector code is compiled per function and chosen at run time.
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-fvisibility=hidden"]

extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [path.as_posix()],
        include_dirs=[CORE.as_posix()],
        depends=HEADERS,
        extra_compile_args=FLAGS,
    )
    for path in sorted(CORE.rglob("*.pyx"))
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
            extensions,
            build_dir="build/cython",
            nthreads=os.cpu_count(),
            quiet=True,
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "cdivision": True,
                "annotation_typing": False,
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
