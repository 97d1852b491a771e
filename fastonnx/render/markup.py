"""Builds HTML in which text is escaped unless it is marked as markup."""

from collections.abc import Iterable
from html import escape

from fastonnx._text import printable


class Markup(str):
    """HTML that is inserted as it is."""

    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """Return an element. In an attribute's name, `class_` is `class` and `data_x` is `data-x`."""
    pairs = (f' {key.strip("_").replace("_", "-")}="{_text(v)}"' for key, v in attributes.items())
    return Markup(f"<{name}{''.join(pairs)}>{joined(children)}</{name}>")


def joined(children: Iterable[str]) -> Markup:
    """Return text and elements one after another."""
    return Markup("".join(c if isinstance(c, Markup) else _text(c) for c in children))


def _text(text: str) -> str:
    return escape(printable(text))
