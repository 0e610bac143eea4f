"""What the user is told when a compile has done without its tuning record or its cache."""

from archbuild.model.diagnostic import Diagnostic
from archbuild.wording import agree, some_files


def note_untuned(reason: str, names: tuple[str, ...]) -> Diagnostic:
    return Diagnostic(
        "tuning-stale",
        "note",
        f"The tuning of {some_files(names)} is not used, since {reason}.",
        names,
        cost=f"{agree(len(names), 'It is', 'They are')} built in the ordinary way, which takes longer.",
        fix="Use ccache, or no cache." if "sccache" in reason else "Run `archbuild tune --write`.",
    )


def note_uncached(reason: str, names: tuple[str, ...] = ()) -> Diagnostic:
    """With no names, it is about every GPU source."""
    summary = f"The compile cache is not used for {some_files(names) if names else 'GPU sources'}, since {reason}."
    fix = "On Linux, name ccache, or sccache 0.9.1 or later, as the launcher."
    if ".incbin" in reason:
        fix = "Move the .incbin to a small file of its own."
    return Diagnostic("cache-bypassed", "note", summary, fix=fix)
