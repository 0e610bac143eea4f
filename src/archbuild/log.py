"""The debug log, which shows each choice with its reason, and each program that is run."""

import sys
from collections.abc import Mapping

from archbuild.errors import ArchbuildError
from archbuild.wording import printable_lines

VARIABLE = "ARCHBUILD_LOG"

_NAME = "archbuild"


def debug(message: str, *arguments: object) -> None:
    if is_enabled():
        sys.modules["logging"].getLogger(_NAME).debug(message, *arguments)


def is_enabled() -> bool:
    """Whether the log is on, for a caller whose lines take time to put together."""
    # `logging` is slow to import, and until someone has imported it, nobody can be listening.
    logging = sys.modules.get("logging")
    return logging is not None and logging.getLogger(_NAME).isEnabledFor(logging.DEBUG)


def enable() -> None:
    """Sends the log to stderr."""
    import logging

    class Formatter(logging.Formatter):
        """The log holds the names of files, which may hold anything."""

        def format(self, record: logging.LogRecord) -> str:
            return f"archbuild: debug: {printable_lines(record.getMessage())}"

    logger = logging.getLogger(_NAME)
    if logger.handlers:
        return
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    # setuptools has handlers of its own, which would show each line again.
    logger.propagate = False


def enable_if_asked(environ: Mapping[str, str]) -> None:
    """Every way into archbuild calls this, except the Python API, whose caller sets up logging as it likes."""
    level = environ.get(VARIABLE, "").strip()
    if level.casefold() == "debug":
        enable()
    elif level:
        raise ArchbuildError(f"{VARIABLE} is '{level}'.\nSet it to debug, or unset it.")
