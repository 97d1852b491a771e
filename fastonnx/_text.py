"""Makes text from a model safe to print."""

_LONGEST_QUOTE = 200


def printable(text: str) -> str:
    """Spell out control characters, line ends and undecodable bytes as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quote(text: str) -> str:
    """Return a name as it stands in a message: printable, short and in quotes."""
    cut = "..." if len(text) > _LONGEST_QUOTE else ""
    return f'"{printable(text[:_LONGEST_QUOTE])}{cut}"'
