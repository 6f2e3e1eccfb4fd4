"""Phrases that the messages about tables share."""

from collections.abc import Iterable, Sequence

from torchknn._util.errors import Message


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`, `3 classes`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(items: Sequence[str], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shortened, items[:most])) + more


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def joined(separator: str, parts: Iterable[str]) -> Message:
    """`separator.join(parts)`, but the arguments that the parts name stay arguments."""
    return Message(*[piece for part in parts for piece in (separator, part)][1:])
