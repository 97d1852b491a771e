"""The folder that `partition` writes: the names of its files, and making room for them."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Hashable
from pathlib import Path

from fastonnx._text import printable
from fastonnx.cli.failures import UsageError
from fastonnx.io.writing.origins import Origins
from fastonnx.io.writing.shards import default_data_name

MANIFEST = "manifest.json"

_PART_FILE = re.compile(r"part-[0-9]+[\w-]*\.onnx(\.data)?", re.ASCII)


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
    """Remove what an earlier run wrote, but for the files of the model that is being split."""
    written = [MANIFEST, *names, *map(default_data_name, names)]
    origins.require_free(str(folder / name) for name in written)
    earlier = _earlier_files(folder)
    needed = origins.needed(map(str, earlier))
    (folder / MANIFEST).unlink(missing_ok=True)  # first, as it must never describe a mix
    for path in earlier:
        if str(path) not in needed:
            path.unlink(missing_ok=True)


def _earlier_files(folder: Path) -> list[Path]:
    """Anyone may have written the manifest, so only names that a part can have count."""
    try:
        parts = json.loads((folder / MANIFEST).read_bytes())["parts"]
        names = [name for part in parts for name in (part["file"], *part["data_files"])]
        return [folder / name for name in names if _PART_FILE.fullmatch(name)]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return []
