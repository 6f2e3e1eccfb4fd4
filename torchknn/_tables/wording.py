"""Phrases that the messages about tables share."""

from collections.abc import Iterable, Sequence

from torchknn._util.errors import Argument, Message


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`, `3 classes`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Sequence[str], most: int = 8, of: int = 0) -> str:
    """The first few items, and how many more there are. The items may be just the first `of` many."""
    count = of or len(items)
    more = f" and {count - most:,} more" if count > most else ""
    return ", ".join(map(shortened, items[:most])) + more


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def read_as(encoding: str) -> Message:
    """Windows-1252 is what any text of one byte to a letter passes for, so it comes with the remedy."""
    remedy = (
        (" (if letters look wrong, use ", Argument("encoding"), ")") if encoding == "Windows-1252" else ()
    )
    return Message(f"read as {encoding}", *remedy)


def joined(separator: str, parts: Iterable[str]) -> Message:
    """`separator.join(parts)`, but the arguments that the parts name stay arguments."""
    return Message(*[piece for part in parts for piece in (separator, part)][1:])
