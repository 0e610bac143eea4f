"""Runs other programs. Each run goes through here, and so shows in the debug log."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archbuild import log
from archbuild.wording import printable

TIMEOUT_SECONDS = 60
_QUOTED_LINES = 10
_KEPT_BYTES = 8 * 2**20


class NoAnswer(Exception):
    """A program did not tell what it was asked. The text completes a sentence that starts with the program."""

    def __init__(self, problem: str, said: str = "", fix: str = "") -> None:
        super().__init__(problem)
        self.said = said
        self.fix = fix

    def describe(self, subject: str) -> str:
        """The whole sentence, followed by the end of what the program printed."""
        printed = [line.strip()[:300] for line in self.said.splitlines() if line.strip()]
        if not printed:
            return f"{subject} {self}."
        quoted = "\n".join(f"    {line}" for line in printed[-_QUOTED_LINES:])
        return f"{subject} {self}. It said:\n{quoted}"


@dataclass(frozen=True)
class Finished:
    """A program that has run."""

    status: int
    output: str
    """Both of its streams."""
    seconds: float

    @property
    def succeeded(self) -> bool:
        return self.status == 0


class Tail:
    """Keeps the last megabytes of a build's output, from which a failure can be explained."""

    def __init__(self) -> None:
        self._kept = bytearray()

    def add(self, chunk: bytes) -> None:
        if len(self._kept) > 2 * _KEPT_BYTES:
            del self._kept[:_KEPT_BYTES]
        self._kept += chunk

    def __str__(self) -> str:
        return self._kept.decode(errors="replace")


def run(
    command: Sequence[str | Path],
    environ: Mapping[str, str],
    timeout: float | None = None,
    directory: Path | None = None,
) -> Finished:
    """Runs a program for its output, which is asked for in English. Raises NoAnswer if it does not start or end."""
    start = time.perf_counter()
    process = _start(command, {**environ, "LC_ALL": "C"}, directory)
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        # A process that is stuck inside a GPU's driver may never end.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise NoAnswer(f"gave no answer to {command[1]} in {timeout} seconds") from None
    finished = Finished(process.returncode, os.fsdecode(output), time.perf_counter() - start)
    if not finished.succeeded:
        log.debug("It ended with status %d, and said:\n%s", finished.status, finished.output.strip())
    return finished


def ask(program: Path, *arguments: str, environ: Mapping[str, str], check: bool = True) -> str:
    """Runs a program that should answer at once. With `check`, it must succeed too."""
    finished = run([program, *arguments], environ, TIMEOUT_SECONDS)
    if check and not finished.succeeded:
        raise NoAnswer(f"failed on {arguments[0]} with status {finished.status}", finished.output)
    return finished.output


def run_aloud(command: Sequence[str | Path], environ: Mapping[str, str], tail: Tail) -> bool:
    """Runs a program whose output the user should see as it comes, and says whether it succeeded."""
    sys.stdout.flush()
    with _start(command, environ) as process:
        assert process.stdout
        # Whole lines are passed on, so that no character is cut in two.
        for line in process.stdout:
            tail.add(line)
            text = line.decode(errors="backslashreplace").rstrip("\r\n")
            # A tool repeats the names of files as they are. Only someone who has asked for colours gets its codes.
            show(f"{text if environ.get('CLICOLOR_FORCE') else printable(text.expandtabs())}\n")
    return process.returncode == 0


def command_line(arguments: Sequence[str]) -> str:
    """The arguments in one text, quoted by this system's rules."""
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)


def show(text: str) -> None:
    """Writes to stdout at once. A character that its encoding lacks, as a file's name may hold, is spelt out."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _start(
    command: Sequence[str | Path], environ: Mapping[str, str], directory: Path | None = None
) -> "subprocess.Popen[bytes]":
    log.debug("Running %s", command_line(list(map(str, command))))
    try:
        return subprocess.Popen(
            command,
            cwd=directory,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise NoAnswer(f"cannot be run ({error.strerror})") from None
