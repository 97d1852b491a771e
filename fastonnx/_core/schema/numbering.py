"""Spells the schema table as C constants. The build runs this file, so it imports no other."""

import re
from collections.abc import Mapping
from typing import Any

_MAX_FIELDS = 32


def constants(messages: Mapping[str, Mapping[int, Any]]) -> str:
    """Return `fields.pxd`: `GRAPH` for a message, and `GRAPH_NODE` for the number of a field."""
    found = [("GROUP", len(messages)), ("MAX_MESSAGES", len(messages) + 1)]
    found.append(("MAX_FIELDS", _MAX_FIELDS))
    for index, (message, fields) in enumerate(messages.items()):
        outer, _, inner = message.rpartition(".")
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", inner + "Type" * (outer == "Type")).upper()
        if max(fields) >= _MAX_FIELDS:
            raise ValueError(f"{message} has field {max(fields)}; sets of fields are 32 bits wide")
        found.append((name, index))
        found += [(f"{name}_{field.name.upper()}", number) for number, field in fields.items()]
    if len(dict(found)) < len(found):
        raise ValueError("two messages or fields would get the same constant")
    lines = "".join(f"    {name} = {value}\n" for name, value in found)
    return f"# Written by the build, from messages.py.\n\ncdef enum:\n{lines}"
