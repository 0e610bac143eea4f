"""Runs a compiler for its answer to a question."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

TIMEOUT_SECONDS = 60


class NoAnswer(Exception):
    """The program did not run or did not succeed; the text completes a sentence about it."""


def for_a_question(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment in which a compiler answers in English, with none of the user's options added."""
    kept = {name: value for name, value in environ.items() if not name.startswith(("NVCC_APPEND", "NVCC_PREPEND"))}
    return kept | {"LC_ALL": "C"}


def ask(program: Path, *arguments: str, environ: Mapping[str, str], check: bool = True) -> str:
    """Both output streams, as one text."""
    try:
        result = subprocess.run(
            [program, *arguments],
            env=for_a_question(environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise NoAnswer(f"cannot be run ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"gave no answer to {arguments[0]} in {TIMEOUT_SECONDS} seconds") from None
    output = os.fsdecode(result.stdout)
    if check and result.returncode:
        said = f" ({output.strip().splitlines()[-1][:200]})" if output.strip() else ""
        raise NoAnswer(f"failed on {arguments[0]} with status {result.returncode}{said}")
    return output
