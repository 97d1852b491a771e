"""Numbers and names as people read them."""

import re


def human_bytes(count: int) -> str:
    """Return a size in decimal units, to three digits: `90.4 MB`."""
    return _scaled(count, (" B", " kB", " MB", " GB", " TB", " PB", " EB"))


def human_count(count: int) -> str:
    """Return a count to three digits: `22.6M`."""
    return _scaled(count, ("", "K", "M", "B", "T"))


def human_macs(count: int) -> str:
    """Return an amount of arithmetic to three digits: `4.09 G`."""
    return _scaled(count, ("", " k", " M", " G", " T", " P", " E"))


def family(name: str) -> str:
    """Return what `layer.0` and `layer.1` have in common: `layer.*`."""
    return re.sub(r"\d+", "*", name)


def _scaled(count: int, units: tuple[str, ...]) -> str:
    if count < 1000:
        return f"{count}{units[0]}"
    for power, unit in enumerate(units[1:], 1):
        if 2 * count < 1999 * 1000**power:
            return f"{count / 1000**power:#.3g}".rstrip(".") + unit
    return f"over 999{units[-1]}"
