"""Small pieces of English for messages, and the means to put any name in one."""

import re
from collections import Counter
from collections.abc import Iterable


def series(items: Iterable[object], *, limit: int | None = None, word: str = "and") -> str:
    """Gives "a, b and c"; past `limit` items, "a, b and 7 more"."""
    texts = [printable(str(item)) for item in items]
    # "And 1 more" would be no shorter than the item itself.
    if limit and len(texts) > limit + 1:
        texts[limit:] = [f"{len(texts) - limit} more"]
    if len(texts) <= 1:
        return "".join(texts)
    return f"{', '.join(texts[:-1])} {word} {texts[-1]}"


def tallied(names: Iterable[str], *, limit: int | None = None) -> str:
    """Like `series`, but gives "a (3) and b" for names that repeat. The commonest come first."""
    counts = Counter(names).most_common()
    return series((f"{name} ({count})" if count > 1 else name for name, count in counts), limit=limit)


def some_files(names: Iterable[str]) -> str:
    """Names the first few of any number of files."""
    return series(names, limit=3)


def agree(count: int, singular: str, plural: str) -> str:
    """The form of a word that goes with a count."""
    return singular if count == 1 else plural


def counted(count: int, noun: str) -> str:
    """Gives "1 fatbin" or "2 fatbins"."""
    return f"{count} {agree(count, noun, noun + 's')}"


def in_bytes(count: float) -> str:
    """Gives "812 B" or "1.35 MB", in powers of 1000."""
    for unit in ("B", "kB", "MB"):
        if abs(count) < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def lines(*texts: str) -> str:
    """Joins the lines of a message, leaving out those that are empty."""
    return "\n".join(text for text in texts if text)


def printable(text: str) -> str:
    """Spells out control characters, which in a file's name could steer a terminal or start a line of their own."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def printable_lines(text: str) -> str:
    """Like `printable`, for a message of several lines. It also keeps a CI runner from taking a line for a command."""
    shown = "\n".join(printable(line.expandtabs()) for line in text.split("\n"))
    return re.sub(r"\n(?= *(?:::|##))", r"\\n", shown)
