"""Holds the Cython files, which import-linter cannot read, to the layers in pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path

IMPORT = re.compile(r"^ *(?:from +(\S+) +)?c?import +(\([^)]*\)|.*)", re.MULTILINE)


def imported(text, package):
    """Yield the full name of all that a file imports or cimports."""
    for origin, names in IMPORT.findall(re.sub("#.*", "", text)):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = f"{package.rsplit('.', dots - 1)[0]}.{origin[dots:]}".rstrip(".")
        for name in filter(str.strip, names.strip("()").split(",")):
            yield f"{origin}.{name.split()[0]}".lstrip(".")


def breaks(contract, importer, name):
    prefix = f"{contract['containers'][0]}."
    if not (importer.startswith(prefix) and name.startswith(prefix)):
        return False
    depths = {part: i for i, layer in enumerate(contract["layers"]) for part in layer.split(" | ")}
    own, other = (path.removeprefix(prefix).partition(".")[0] for path in (importer, name))
    own_depth, other_depth = (depths.get(part, depths.get(f"({part})")) for part in (own, other))
    return own != other and (None in (own_depth, other_depth) or other_depth <= own_depth)


def violations(root):
    config = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
    for path in sorted(root.glob("fastonnx/**/*.p[xy][dix]")):
        if path.suffix in (".pyx", ".pxd", ".pxi"):
            importer = ".".join(path.relative_to(root).with_suffix("").parts)
            for name in imported(path.read_text("utf-8"), importer.rpartition(".")[0]):
                for contract in config["tool"]["importlinter"]["contracts"]:
                    if breaks(contract, importer, name):
                        yield f"{importer} may not import {name}: {contract['name']}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[1])) or None)
