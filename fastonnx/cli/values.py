"""Reads the values that options take. Each function can serve as an argument's `type`."""

import os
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


def words(text: str) -> list[str]:
    """Split a list as it is typed or stored: at spaces, commas and semicolons, without comments."""
    text = re.sub(r"[ \t]*::[ \t]*", "::", re.sub(r"#.*", "", text))
    return re.findall(r"""[^\s,;"']+""", text)


def operator_list(text: str) -> list[str]:
    """Read the names of operators, or the file that has them."""
    from fastonnx.analysis.checking.settings import as_operator

    source = "it names no file, and"
    try:
        if os.path.exists(text) and not os.path.isdir(text):
            source = f"in {text},"
            with open(text, encoding="utf-8-sig") as file:
                text = file.read()
        if not (names := words(text)):
            raise ValueError("there is no operator")
        return [as_operator(word) for word in names]
    except UnicodeDecodeError:
        raise ArgumentTypeError(f"{text} is not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise ArgumentTypeError(f"{source} {error}") from None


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
