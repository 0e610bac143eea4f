"""Draws the README's chart."""

from collections.abc import Sequence
from statistics import median

from measure import Row

_LEFT, _WIDTH = 190, 400


def draw(rows: Sequence[Row]) -> str:
    """The rows compare one build of archbuild's with each of its peers."""
    bars = [*((row.against, median(row.theirs)) for row in rows), ("archbuild", median(rows[0].ours))]
    longest = max(seconds for _, seconds in bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{50 + 32 * len(bars)}"',
        ' font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{rows[0].measure}: the same working kernels</text>',
    ]
    for index, (name, seconds) in enumerate(bars):
        top, width = 40 + 32 * index, round(_WIDTH * seconds / longest)
        colour = "#1a7f37" if name == "archbuild" else "#8c959f"
        parts += [
            f'<text x="{_LEFT - 10}" y="{top + 17}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{width}" height="24" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 8}" y="{top + 17}">{seconds:.0f} s</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
