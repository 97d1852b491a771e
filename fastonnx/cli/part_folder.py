"""The folder that `partition` writes: the names of its files, and making room for them."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Hashable
from pathlib import Path

from fastonnx._text import printable
from fastonnx.cli.failures import UsageError
from fastonnx.io.writing.neighbours import Neighbours
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.permissions import is_read_only
from fastonnx.io.writing.shards import default_data_name
from fastonnx.io.writing.staging import require_replaceable

MANIFEST = "manifest.json"

_PART_FILE = re.compile(r"part-[0-9]+[\w-]*\.onnx((\.\d+)?\.data|\.context[.\w]+)?", re.ASCII)


def part_name(label: Hashable, number: int, count: int) -> str:
    """Name a part's file. The number alone makes it unique, so a label may lose what is unsafe."""
    words = re.findall(r"[A-Za-z0-9_]+", label[:40]) if isinstance(label, str) else []
    return "-".join(["part", f"{number:0{len(str(count - 1))}}", *words]) + ".onnx"


def require_folder(args: Namespace) -> None:
    """Raise unless DIR is new or empty, or is a folder and `--force` is given."""
    name = printable(args.folder)
    if args.folder == "-":
        raise UsageError("DIR is a folder, and cannot be -")
    if Path(args.folder).is_file():
        raise UsageError(f"{name} is a file, and DIR is the folder for the parts")
    if not args.force and Path(args.folder).exists() and os.listdir(Path(args.folder)):
        raise UsageError(f"{name} is not empty\n  hint: name a new folder, or pass --force")


def make_room(folder: Path, names: list[str], origins: Origins) -> None:
    """Remove what an earlier run wrote, but for inputs, read-only files and other models' data.

    A part that this run writes again stays until then, so that it passes on its permissions.
    """
    written = [MANIFEST, *names, *map(default_data_name, names)]
    origins.require_free(str(folder / name) for name in written)
    for name in MANIFEST, *names:
        require_replaceable(str(folder / name))
    earlier = {str(path): path.name for path in _earlier_files(folder) if path.name not in names}
    needed = origins.needed(earlier)
    spare = {name for path, name in earlier.items() if not (path in needed or is_read_only(path))}
    (folder / MANIFEST).unlink(missing_ok=True)  # first, as it must never describe a mix
    neighbours = Neighbours(str(folder / MANIFEST))
    models = {name for name in spare if name.endswith(".onnx")}
    for group in models, spare - models:  # a data file is unused only once its model has gone
        for name in group.difference(neighbours.users(group)):
            (folder / name).unlink(missing_ok=True)


def _earlier_files(folder: Path) -> list[Path]:
    """Anyone may have written the manifest, so only names that a part can have count."""
    try:
        parts = json.loads((folder / MANIFEST).read_bytes())["parts"]
        names = [name for part in parts for name in (part["file"], *part["data_files"])]
        return [folder / name for name in names if _PART_FILE.fullmatch(name)]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return []
