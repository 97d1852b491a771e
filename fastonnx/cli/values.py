"""Reads the values that options take. Each function can serve as an argument's `type`."""

import re
from argparse import ArgumentTypeError
from contextlib import suppress
from math import inf

from fastonnx._core.schema.dtypes import BY_NAME, DataType
from fastonnx.model.types import Dim

_PREFIXES = "kmgt"
INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


def byte_size(text: str) -> int:
    """Read a size such as 4096, 500MB or 1.5GiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if match is None:
        raise ArgumentTypeError(f"{text!r} is not a size such as 4096, 500MB or 1.5GiB")
    number, prefix, binary = match.groups()
    unit: int = (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1) if prefix else 1
    whole, _, fraction = number.partition(".")
    return int(whole + fraction) * unit // int("1" + "0" * len(fraction))


def count(text: str, least: int = 0) -> int:
    """Read a whole number from `least` up."""
    if not text.strip().isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
    return int(text)


def error_bound(text: str) -> float:
    """Read a relative error such as 0.01 or 1%."""
    number = text.strip().removesuffix("%")
    with suppress(ValueError):
        if 0 < float(number) < inf:
            return float(number) / (100 if text.strip().endswith("%") else 1)
    raise ArgumentTypeError(f"{text!r} is not a relative error above 0, such as 0.01 or 1%")


def comma_list(text: str) -> list[str]:
    """Split `a, b`."""
    return [word.strip() for word in text.split(",")]


def data_type(text: str) -> DataType:
    """Read ONNX's name for a type, or numpy's."""
    if text.lower() not in BY_NAME:
        raise ArgumentTypeError(f"{text!r} is not a type such as float32, float16 or int8")
    return BY_NAME[text.lower()]


def dimension(text: str) -> Dim:
    """Read the size of an axis: a number from -1 up, a symbol, or `?` for unknown."""
    if INTEGER.fullmatch(text) and int(text) >= -1:
        return int(text)
    if not text or text[0] in "+-.0123456789":
        raise ArgumentTypeError(f"{text!r} is not a size, a symbol or ?")
    return None if text == "?" else text
