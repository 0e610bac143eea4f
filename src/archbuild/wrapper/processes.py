"""Runs the wrapper's programs so that the build tool sees their output, their status and their signals."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from archbuild.errors import ArchbuildError

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")


class Killed(Exception):
    """A signal has ended the compile."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def run(arguments: Sequence[str], environ: Mapping[str, str], *, capture: bool = False) -> tuple[int, str]:
    """Returns the exit status and, with `capture`, what the program wrote to stderr. Its stdout is then dropped."""
    if environ.get("ARCHBUILD_LOG"):
        from archbuild import log
        from archbuild.machine.process import command_line

        log.enable_if_asked(environ)
        log.debug("Running %s", command_line(arguments))

    received: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def forward(number: int, _: object) -> None:
        received.append(number)
        if child:
            child.send_signal(number)

    # A signal that was ignored, as under nohup, stays ignored.
    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    before = {each: signal.signal(each, forward) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    stdout, stderr = (subprocess.DEVNULL, subprocess.PIPE) if capture else (None, None)
    try:
        # make's job server hands its descriptors down.
        child = subprocess.Popen(arguments, env=environ, stdout=stdout, stderr=stderr, close_fds=False)
        for number in received:
            child.send_signal(number)
        _, said = child.communicate()
    except OSError as error:
        raise ArchbuildError(f"Cannot run {arguments[0]}: {error.strerror}.") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received or child.returncode < 0:
        raise Killed(received[0] if received else -child.returncode)
    return child.returncode, os.fsdecode(said or b"")


def die_of(number: int) -> NoReturn:
    """Ends this process by the signal that ended the compiler."""
    if number != getattr(signal, "SIGKILL", None):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)
