"""Python for Windows under wine, with archbuild's working tree and NVIDIA's real nvcc.exe. There is no cl.exe."""

import os
import shutil
import sys

from archbuild.hardware.facts import tomllib
from support import toolchains
from support.projects import REPOSITORY, run

_TOOLS = (
    *("cibuildwheel", "cmake", "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*", "hatchling", "ninja"),
    *("pytest", "scikit-build-core", "setuptools", "validate-pyproject"),
)
_HELD_BACK = ("hypothesis<6.140", "jsonschema<4.18", "numpy<2")
"""Later releases need parts of Windows that wine 8 lacks."""


def windows_path(path):
    """Wine shows this machine's files as the drive Z."""
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    def __init__(self, wheel):
        """archbuild is installed from `wheel` each time, so that the tests see the working tree."""
        self.wine = toolchains.program("wine")
        self.home = toolchains.from_conda_forge("python-windows", "--platform", "win-64", "python=3.11")
        self.site = self.home / "Lib/site-packages"
        self.env = {"WINEPREFIX": toolchains.CACHE / "wine", "WINEDEBUG": "-all", "PYTHONUTF8": "0"}
        toolchains.fetch("wine", self._first_start)
        dependencies = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
        self._install(*dependencies, *_TOOLS, *_HELD_BACK)
        shutil.rmtree(self.site / "archbuild", ignore_errors=True)
        self._install("--reinstall", "--no-deps", wheel)

    def _first_start(self, directory):
        """Python refuses the version of Windows that wine reports at first."""
        return ["env", f"WINEPREFIX={directory}", "WINEDEBUG=-all", self.wine, "winecfg", "-v", "win10"]

    def _install(self, *arguments):
        platform = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.11")
        install = (toolchains.program("uv"), "pip", "install", "--quiet", "--python", sys.executable)
        run(*install, "--target", self.site, *platform, *arguments)

    def run(self, program, *arguments, env=None, **options):
        assert "PYTHONPATH" not in os.environ, "it would lead Python for Windows to packages for Linux"
        return run(self.wine, program, *arguments, env=self.env | (env or {}), **options)

    def python(self, *arguments, **options):
        return self.run(self.home / "python.exe", *arguments, **options)

    def archbuild(self, *arguments, **options):
        result = self.python("-m", "archbuild", *arguments, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result
