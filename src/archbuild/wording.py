"""Small pieces of English for messages."""

from collections.abc import Iterable


def series(items: Iterable[object], *, limit: int | None = None, word: str = "and") -> str:
    """Gives "a, b and c"; past `limit` items, "a, b and 7 more"."""
    texts = [str(item) for item in items]
    if limit and len(texts) > limit + 1:
        texts[limit:] = [f"{len(texts) - limit} more"]
    return f"{', '.join(texts[:-1])} {word} {texts[-1]}" if len(texts) > 1 else "".join(texts)


def some_files(names: Iterable[str]) -> str:
    return series(names, limit=3)


def agree(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural
