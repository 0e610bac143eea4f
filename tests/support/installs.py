"""Fresh environments, in which real pip and uv install projects under build isolation."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema

from support import toolchains
from support.projects import REPOSITORY, run, write
from support.terminal import run_on_terminal

OLD_PIP = "pip==22.3.1"


class Environment:
    """`archbuild` is a URL. Builds are bound to it, since the name could mean a stranger's package on an index."""

    def __init__(self, directory, archbuild, *packages, python=sys.executable):
        self.directory, self.python, self.uv = directory, directory / "bin/python", toolchains.program("uv")
        run(self.uv, "venv", "--quiet", "--python", python, directory)
        write(directory, {"constraints.txt": f"archbuild @ {archbuild}\n"})
        constraints = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT")
        self.env = dict.fromkeys(constraints, directory / "constraints.txt") | {
            "VIRTUAL_ENV": directory,
            "PIP_NO_COMPILE": "0",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        if packages:
            run(self.uv, "pip", "install", "--quiet", *packages, env=self.env)

    def installer(self, name):
        return (self.uv, "pip") if name == "uv" else (self.python, "-m", "pip")

    def install(self, *arguments, installer="uv", prefix=(), env=None, **options):
        return run(*prefix, *self.installer(installer), "install", *arguments, env=self.env | (env or {}), **options)

    def install_on_terminal(self, *arguments, installer, cwd, env):
        return run_on_terminal(*self.installer(installer), "install", *arguments, cwd=cwd, env=self.env | env)

    def evaluate(self, code, **options):
        return run(self.python, "-c", code, cwd=self.directory, **options)

    def extension(self, package):
        (found,) = self.directory.glob(f"lib/*/site-packages/{package}/*.so")
        return found


def installed_manifest(extension, site=None):
    """It is where the installer's record says, follows its schema, and names no directory of this machine."""
    (path,) = (site or extension.parents[1]).glob("*.dist-info/archbuild.json")
    assert path.with_name("RECORD").read_text().count("/archbuild.json,") == 1
    manifest = json.loads(path.read_text())
    jsonschema.validate(manifest, json.loads((REPOSITORY / "src/archbuild/schemas/manifest.schema.json").read_text()))
    assert not re.search(r'[ "]/\w', path.read_text())
    return manifest


def without_system_toolkit():
    """A command prefix under which every CUDA and HIP compiler of this machine is out of reach.

    It covers them up in a mount namespace of the command's own, which nothing else sees.
    """
    directories = {path.resolve() for path in [*Path("/usr/local").glob("cuda*"), *Path("/opt").glob("rocm*")]}
    path = os.environ["PATH"].split(os.pathsep)
    programs = {
        found for directory in path for name in ("nvcc", "hipcc") if (found := shutil.which(name, path=directory))
    }
    steps = [f"mount --bind /dev/null {shlex.quote(program)}" for program in programs]
    steps += [f"mount -t tmpfs none {shlex.quote(str(directory))}" for directory in directories]
    if not steps:
        return ()
    prefix = ("unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []))
    prefix += ("sh", "-ec", "; ".join([*steps, 'exec "$@"']), "sh")
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        toolchains.missing("mount namespaces, to hide the system's toolkit")
    return prefix
