"""setuptools builds of small projects, in this environment."""

import re
import sys
import zipfile

from support import toolchains
from support.plans import pyproject
from support.projects import run, write

MODULE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", 0, -1};
PyMODINIT_FUNC PyInit_ext(void) { return PyModule_Create(&definition); }
"""


class SetuptoolsProject:
    """`arguments` is the text of the call of setup()."""

    def __init__(self, root, arguments, files, settings, *, preamble="", env=None):
        self.root = root
        self.env = {"CUDA_HOME": toolchains.cuda_home("13.0")} if env is None else env
        setup = f"from setuptools import Extension, setup\n{preamble}\nsetup(name='demo', py_modules=[], {arguments})\n"
        write(root, {"setup.py": setup, "pyproject.toml": pyproject(settings), "module.cpp": MODULE, **files})

    def build(self, *options, env=None, ok=True):
        command = (sys.executable, "setup.py", "build_ext", "--inplace", *options)
        output = run(*command, cwd=self.root, env=self.env | (env or {}), ok=ok).output
        assert "Traceback" not in output, output
        return output

    def wheel(self, env=None):
        code = "from setuptools import build_meta; print(build_meta.build_wheel('dist'))"
        result = run(sys.executable, "-c", code, cwd=self.root, env=self.env | (env or {}))
        return self.root / "dist" / result.stdout.split()[-1]

    def library(self, name="ext"):
        (found,) = self.root.glob(f"{name}.*so")
        return found

    def evaluate(self, code):
        return run(sys.executable, "-c", code, cwd=self.root, env=self.env).stdout.strip()


def compiled(output):
    """The sources that a build's progress lines name, in order."""
    return re.findall(r"(?m)^\[\d+/\d+\] (?:CUDA|HIP|CXX|C) (.+?)(?: for .*)?$", output)


def library_in(wheel, directory):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        return archive.extract(name, directory)
