"""The one exception that users' mistakes raise, and the words for suggesting a cure."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ArchbuildError(Exception):
    """Bad input, or a build that must not go on. The message names the cause, the place and the cure."""

    exit_status = 2

    @property
    def text(self) -> str:
        """The message as a terminal shows it."""
        return "error: " + str(self).replace("\n", "\n  ")


class CheckFailed(ArchbuildError):
    """The input was understood, and the plan breaks a rule that the project set itself."""

    exit_status = 1


def report(error: ArchbuildError) -> int:
    """Shows the error, and gives the status to exit with."""
    print(error.text, file=sys.stderr)
    return error.exit_status


@contextmanager
def exiting_on_error() -> Iterator[None]:
    """Within another tool's process, lets a user's mistake end that process without a traceback."""
    try:
        yield
    except ArchbuildError as error:
        raise SystemExit(report(error)) from None


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that is most like `word`, in any letter case. `cutoff` runs from 0 (any) to 1 (the same)."""
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    """A sentence that offers the nearest known word, or `otherwise` when none is near."""
    match = closest(word, known)
    return f"Did you mean '{match}'?" if match else otherwise
