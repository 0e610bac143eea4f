"""The one exception that users' mistakes raise, and how it is shown."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from archbuild.wording import printable_lines


class ArchbuildError(Exception):
    """Bad input, or a build that must not go on. The message names the cause, the location and the fix."""

    exit_status = 2

    @property
    def text(self) -> str:
        """The message as a terminal shows it."""
        return "error: " + printable_lines(str(self)).replace("\n", "\n  ")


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
