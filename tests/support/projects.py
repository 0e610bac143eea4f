"""Writes small projects, and runs commands on them."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]

UTF8_OUTPUT = {"PYTHONIOENCODING": "utf-8"}
"""A pipe on Windows has a narrower encoding, in which tables fall back to ASCII marks."""

on_posix_alone = pytest.mark.skipif(sys.platform == "win32", reason="needs links, names or programs that Windows lacks")


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = path.exists()
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        if existed:
            # The kernel's clock for files is coarse, and an edit must be newer than what was just built.
            os.utime(path, ns=(time.time_ns(),) * 2)
    return root


def script(path, text):
    if sys.platform == "win32":
        pytest.skip("needs a POSIX shell")
    write(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)
    return path


def kernel(name, declaration=""):
    """A source with one kernel, which a C function of its own keeps in the binary."""
    return (
        f"{f'// {declaration}' if declaration else ''}\n"
        f"__global__ void {name}(int *out) {{ *out = 1; }}\n"
        f'extern "C" void launch_{name}(int *out) {{ {name}<<<1, 1>>>(out); }}\n'
    )


def guarded_kernel(name, condition):
    """Like `kernel`, with a body only where the condition holds."""
    return kernel(name).replace("*out = 1;", f"\n#if {condition}\n*out = 1;\n#endif\n")


def copy_example(name, directory):
    return Path(
        shutil.copytree(REPOSITORY / "examples" / name, directory, ignore=shutil.ignore_patterns("build", "*.so"))
    )


def run(*command, cwd=None, env=None, ok=True):
    """`output` of the result has both streams. With `ok` None, any exit status will do."""
    if sys.platform == "win32" and command[0] in ("cc", "c++", "cpp"):
        pytest.skip("needs a compiler like GCC")
    environ = os.environ | {name: str(value) for name, value in (env or {}).items()}
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environ,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # It has no controlling terminal then, as in CI.
    )
    result.output = result.stdout + result.stderr
    assert ok is None or (result.returncode == 0) == ok, result.output[-6000:]
    return result


def archbuild(*arguments, **options):
    result = run(sys.executable, "-m", "archbuild", *arguments, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result
