"""What the commands that list things share: filters by name, sorting, and a closing line."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from fastonnx._text import plural
from fastonnx.cli.values import count
from fastonnx.render.terminal import Styled, on_terminal, print_line

_T = TypeVar("_T")


def add_name(parser: ArgumentParser) -> None:
    """Add `--name`, whose patterns are for `matcher`."""
    parser.add_argument(
        "--name",
        metavar="PATTERN",
        action="append",
        default=[],
        help="only names that hold this, or match it with * and ?",
    )


def add_order(parser: ArgumentParser, keys: Iterable[str]) -> None:
    """Add `--sort` and `--top`, which `ordered` reads."""
    parser.add_argument(
        "--sort", choices=list(keys), type=str.lower, help="sort: numbers from the largest down"
    )
    parser.add_argument("--top", metavar="N", type=count, help="list only the first N")


def ordered(items: list[_T], args: Namespace, keys: Mapping[str, Callable[[_T], Any]]) -> list[_T]:
    """Sort and cut a list as the arguments of `add_order` say."""
    return (sorted(items, key=keys[args.sort]) if args.sort else items)[: args.top]


def natural(name: str) -> list[object]:
    """Return a key that sorts `layer.2` before `layer.10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)]


def matcher(patterns: list[str], *, whole: bool = False) -> Callable[[str], bool]:
    """Return a test for any of some patterns, in any letter case. With none, everything passes.

    A pattern with `*` or `?` must match all of a name, and any other a part, unless `whole`.
    """
    if not patterns:
        return lambda name: True
    from fnmatch import translate

    globs = (p if whole or "*" in p or "?" in p else f"*{p}*" for p in patterns)
    # Brackets are common in names, so they stand for themselves.
    pattern = re.compile("|".join(translate(g.replace("[", "[[]")) for g in globs), re.IGNORECASE)
    return lambda name: pattern.match(name) is not None


def print_total(shown: int, total: int, noun: str, *more: str) -> None:
    """Close a table on a terminal with what it holds."""
    if on_terminal():
        counted = plural(total, noun) if shown == total else f"{shown:,} of {plural(total, noun)}"
        print_line(Styled(", ".join([counted, *more]), "dim"))
