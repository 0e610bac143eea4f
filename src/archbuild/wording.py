"""Small pieces of English for messages."""

from collections.abc import Iterable


def series(items: Iterable[object], *, limit: int | None = None, word: str = "and") -> str:
    """Gives "a, b and c"; past `limit` items, "a, b and 7 more"."""
    texts = [str(item) for item in items]
    # "And 1 more" would be no shorter than the item itself.
    if limit and len(texts) > limit + 1:
        texts[limit:] = [f"{len(texts) - limit} more"]
    if len(texts) <= 1:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} {word} {texts[-1]}"


def some_files(names: Iterable[str]) -> str:
    """Names the first few of any number of files."""
    return series(names, limit=3)


def agree(count: int, singular: str, plural: str) -> str:
    """The form of a word that goes with a count."""
    return singular if count == 1 else plural


def counted(count: int, noun: str) -> str:
    """Gives "1 unit" or "2 units"."""
    return f"{count} {agree(count, noun, noun + 's')}"


def lines(*texts: str) -> str:
    """Joins the lines of a message, leaving out those that are empty."""
    return "\n".join(text for text in texts if text)
