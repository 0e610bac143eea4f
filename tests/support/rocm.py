"""A system with a current ROCm, unpacked from Debian's experimental suite and entered through bubblewrap."""

import sys

from support import toolchains
from support.projects import REPOSITORY, run

_ROCM = ("hipcc", "libamdhip64-dev")
_TO_BUILD = ("base-files", "coreutils", "dash", "bash", "g++", "grep", "make", "sed")
_FOR_PYTHON = ("libbz2-1.0", "libffi8", "libssl3t64", "zlib1g")


def _unpack(directory):
    """Nothing is installed, on this machine or in the directory: no script of any package runs."""
    listing = run(toolchains.program("apt-get"), "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout
    mirror, *_ = listing.split() or toolchains.missing("a Debian mirror: run `apt-get update`")
    # mmdebstrap starts from an empty configuration, and must reach the mirror as this machine's own apt does.
    names = ("Acquire::http", "Acquire::https", "Acquire::Check-Date", "Acquire::Check-Valid-Until")
    settings = run("apt-config", "dump", "--no-empty", *names).stdout.splitlines()
    return [
        toolchains.program("mmdebstrap"),
        *(f"--aptopt={setting}" for setting in settings),
        *("--mode=chrootless", "--variant=extract", "--skip=check/chrootless"),
        '--aptopt=APT::Default-Release "experimental"',
        f"--include={','.join((*_ROCM, *_TO_BUILD, *_FOR_PYTHON))}",
        *("sid", directory, f"deb {mirror} sid main", f"deb {mirror} experimental main"),
    ]


def within_rocm(directory):
    """A command prefix. The command runs in `directory`, and sees besides only this Python and this repository."""
    root = toolchains.fetch("rocm-system", _unpack)
    prefix = [toolchains.program("bwrap"), "--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in (REPOSITORY, sys.base_prefix, sys.prefix):
        prefix += ["--ro-bind", path, path]
    prefix += ["--bind", directory, directory, "--chdir", directory]
    return [*prefix, "--clearenv", "--setenv", "PATH", f"{sys.prefix}/bin:/usr/bin", "env"]
