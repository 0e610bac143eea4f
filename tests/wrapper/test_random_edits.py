"""After any sequence of edits, an incremental build has the code of a clean, uncached and untuned one.

Sequence N is the same on every run. `make test-random-edits SEED=N COUNT=1` repeats it, and a failure lists its edits.
"""

import itertools
import os
import random
import re
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from support import binaries, toolchains
from support.caches import started_cache
from support.plans import pyproject
from support.projects import archbuild, run, write
from support.tuning import instructions

import archbuild as package

SETUPS = [
    (system, platform, cache, tuned)
    for cache, system, (platform, tuned) in itertools.product(
        ("ccache", "", "sccache"), ("setuptools", "cmake"), (("cuda", True), ("hip", False), ("cuda", False))
    )
]
IN_CI = [0, 76]
LISTS = {
    "cuda": ["8.0;8.6", "8.0;8.9", "8.6;8.0;8.9", "8.6"],
    "hip": ["gfx908;gfx90a", "gfx90a;gfx1030", "gfx90a"],
}
BRANCHES = {
    "cuda": {"early": "__CUDA_ARCH__ == 800", "late": "__CUDA_ARCH__ > 800", "host": "!defined(__CUDA_ARCH__)"},
    "hip": {"early": "defined(__gfx908__)", "late": "defined(__gfx90a__)", "host": "!defined(__HIP_DEVICE_COMPILE__)"},
}
LOCATIONS = ("source", "own", "gpu_only", "outside", "shadow")
OPTIONS = ("MACRO", "FLAG", "VARIABLE")


def sequences():
    if "ARCHBUILD_RANDOM_COUNT" not in os.environ:
        return [(number, 3) for number in IN_CI]
    first = int(os.environ.get("ARCHBUILD_RANDOM_SEED") or 0)
    return [(number, 4) for number in range(first, first + int(os.environ["ARCHBUILD_RANDOM_COUNT"]))]


@dataclass
class Project:
    """Each number in its sources starts at 0, so that every GPU has the same code and tuning can share."""

    system: str
    platform: str
    values: dict = field(default_factory=dict)
    targets: int = 0
    toolkit: int = 0
    library: str = "one"
    declares: bool = False
    has_shadow: bool = False
    python: int = 0

    def branches(self, location, macro):
        """Defines a macro that may have another value for each GPU, and for the host."""
        text = ""
        for branch, condition in BRANCHES[self.platform].items():
            text += f"#{'el' if text else ''}if {condition}\n#define {macro} {self.values.get((location, branch), 0)}\n"
        return f"{text}#else\n#define {macro} 0\n#endif\n"

    def files(self):
        """By their paths from the directory above the project."""
        suffix, runtime = (".cu", "") if self.platform == "cuda" else (".hip", "#include <hip/hip_runtime.h>\n")
        late, host = (BRANCHES[self.platform][branch] for branch in ("late", "host"))
        marker = '#define TEXT(x) #x\n#define MARKER(...) "marker:" TEXT((__VA_ARGS__))\n'
        source = f'{runtime}{marker}#include "own.h"\n#include <library.h>\n{self.branches("source", "SOURCE")}'
        source += f'#if {late}\n#include "gpu_only.h"\n#else\n#define GPU_ONLY 0\n#endif\n'
        source += f"#if {late} || {host}\n#define OPTIONS MACRO + FLAG + VARIABLE\n#else\n#define OPTIONS 0\n#endif\n"
        terms = "SOURCE + OWN + GPU_ONLY + LIBRARY + DECLARED + OPTIONS"
        source += f"__global__ void a(int *v) {{ *v = 1000 + {terms}; }}\n"
        source += f'extern "C" const char *launch_a(int *v) {{ a<<<1, 1>>>(v); return MARKER({terms}); }}\n'
        declared = f"#if defined(ARCHBUILD_HAVE_B) && ({late} || {host})\n#define DECLARED 7\n#else\n#define DECLARED 0\n#endif\n"  # noqa: E501
        on_host = f'{marker}#include "own.h"\n#include <library.h>\n'
        on_host += 'extern "C" const char *on_host() { return MARKER(OWN, LIBRARY, DECLARED, MACRO); }\n'
        declaration = f"// wants: {'cp_async' if self.platform == 'cuda' else 'bf16_mma'}\n" if self.declares else ""

        flags = [f"-DFLAG={self.values.get('FLAG', 0)}"]
        settings = {"targets": LISTS[self.platform][self.targets], "kernels": {"a": {"sources": f"a{suffix}"}}}
        settings["kernels"]["a"]["flags"] = flags
        of_python = "#include <patchlevel.h>\n__global__ void b(int *v) { *v = PY_MINOR_VERSION; }\n"
        files = {
            f"p/a{suffix}": source,
            f"p/b{suffix}": f"{declaration}{runtime}{of_python}",
            "p/host.cpp": on_host,
            "p/include/own.h": self.branches("own", "OWN"),
            "p/include/gpu_only.h": self.branches("gpu_only", "GPU_ONLY"),
            "p/include/library.h": self.branches("shadow", "LIBRARY") + declared if self.has_shadow else None,
            "one/library.h": self.branches("outside", "LIBRARY") + declared,
            "two/library.h": f"#if {late}\n#define LIBRARY 500\n#else\n#define LIBRARY 0\n#endif\n{declared}",
            "p/pyproject.toml": pyproject(settings),
        }
        return files | self.build_script([f"a{suffix}", f"b{suffix}", "host.cpp"], self.values.get("MACRO", 0))

    def build_script(self, sources, macro):
        if self.system == "setuptools":
            extension = f"Extension('k', {sources}, include_dirs=['include'], define_macros=[('MACRO', {macro})])"
            return {"p/setup.py": f"from setuptools import *\nsetup(name='k', packages=[], ext_modules=[{extension}])"}
        lists = "cmake_minimum_required(VERSION 3.25)\nproject(k LANGUAGES CXX)\nfind_package(archbuild REQUIRED)\n"
        lists += f"archbuild_enable_language()\nadd_library(k SHARED {' '.join(sources)})\narchbuild_apply(k)\n"
        lists += f"target_include_directories(k PRIVATE include)\ntarget_compile_definitions(k PRIVATE MACRO={macro})\n"
        lists += "find_package(Python COMPONENTS Interpreter Development.Module)\n"
        lists += "target_link_libraries(k PRIVATE Python::Module)\n"
        return {"p/CMakeLists.txt": lists}

    def environment(self, top):
        variable = f"-DVARIABLE={self.values.get('VARIABLE', 0)}"
        environ = {"CPATH": top / self.library, "ARCHBUILD_PLATFORM": self.platform}
        if self.platform == "cuda":
            home = toolchains.cuda_home(("13.0", "12.8")[self.toolkit])
            return environ | {"CUDA_HOME": home, "NVCC_APPEND_FLAGS": variable}
        compiler = {"HIPCXX": toolchains.program("hipcc")} if self.toolkit else toolchains.new_clang_for_hip()
        return environ | compiler | {"HIPFLAGS": f"{compiler.get('HIPFLAGS', '')} {variable}"}


class Tree:
    """A copy of the project on disk, with its build directory."""

    def __init__(self, top, project, generator, environ, pythons):
        self.pythons = pythons
        self.top, self.root, self.project, self.generator, self.environ = top, top / "p", project, generator, environ
        self.written = {}

    def update(self, *, backdated=False):
        """A backdated file is older than the one it replaces, as after unpacking an archive."""
        for name, text in self.project.files().items():
            if text is None:
                (self.top / name).unlink(missing_ok=True)
            elif self.written.get(name) != text:
                write(self.top, {name: text})
                if backdated:
                    os.utime(self.top / name, (10**9, 10**9))
            self.written[name] = text

    @property
    def env(self):
        return self.project.environment(self.top) | self.environ

    @property
    def python(self):
        return self.pythons[self.project.python]

    def configure(self, *options):
        if self.project.system == "cmake":
            found = (f"-Darchbuild_ROOT={Path(package.__file__).parent}", f"-DARCHBUILD_PYTHON={self.python}")
            found += (f"-DPython_EXECUTABLE={self.python}",)
            cmake = toolchains.cmake("newest")
            run(cmake, *options, "-S.", "-Bbuild", "-G", self.generator, *found, cwd=self.root, env=self.env)

    def build(self):
        if self.project.system == "cmake":
            run(toolchains.cmake("newest"), "--build", "build", cwd=self.root, env=self.env)
            return self.root / "build/libk.so"
        for earlier in self.root.glob("k.*so"):
            earlier.unlink()
        run(self.python, "setup.py", "build_ext", "--inplace", cwd=self.root, env=self.env)
        return next(self.root.glob("k.*so"))

    def code(self):
        """Every GPU's machine code by the vendors' tools, and the host's marker strings."""
        library = self.build()
        markers = sorted(re.findall(rb"marker:\([^\0]*", library.read_bytes()))
        assert len(markers) == 2
        if self.project.platform == "cuda":
            by_image = instructions(library)
        else:
            by_image = {}
            for image, text in binaries.amd_code(library):
                by_image.setdefault(image, []).extend(re.findall(r"// [0-9A-F]+: (.*)", text))
        assert len(by_image) == len(LISTS[self.project.platform][self.project.targets].split(";"))
        assert all(by_image.values())
        return by_image, markers


def edit(chance, project, tree):
    """Makes one random edit, and returns its description.

    CMake is configured again only where its user would have to: after a change that no file's date shows.
    """
    kind = chance.choices(
        ("number", "option", "declaration", "targets", "toolkit", "library", "shadow", "clean", "python"),
        (9, 4, 3, 2, 1, 1, 1, 2, 3),
    )[0]
    key, options = None, None
    is_backdated = kind == "number" and chance.random() < 0.2
    if kind in ("number", "option"):
        location = chance.choice([each for each in LOCATIONS if each != "shadow" or project.has_shadow])
        branch = "late" if location == "gpu_only" else chance.choice(("early", "late", "late", "host"))
        key = (location, branch) if kind == "number" else chance.choice(OPTIONS)
        # To go back to 0 is to ask a cache for what it has seen before.
        project.values[key] = 0 if project.values.get(key) and chance.random() < 0.5 else chance.randrange(1, 400)
    project.declares ^= kind == "declaration"
    project.has_shadow ^= kind == "shadow"
    project.toolkit ^= kind == "toolkit"
    project.python ^= kind == "python"
    if kind == "targets":
        project.targets = chance.choice([n for n in range(len(LISTS[project.platform])) if n != project.targets])
    if kind == "library":
        project.library = "two" if project.library == "one" else "one"
    if kind == "clean":
        shutil.rmtree(tree.root / "build")
    if kind == "shadow":
        project.values["shadow", "late"] = 300

    # CMake reads its compiler, its Python and HIPFLAGS only into a fresh cache.
    if kind in ("toolkit", "python") or (key == "VARIABLE" and project.platform == "hip"):
        options = ["--fresh"]
    elif is_backdated or kind in ("library", "shadow", "clean") or key == "VARIABLE":
        options = []
    tree.update(backdated=is_backdated)
    if options is not None:
        tree.configure(*options)
    return f"{kind} {key or ''}{' (backdated)' if is_backdated else ''}"


@pytest.mark.parametrize(("number", "steps"), sequences())
def test_incremental_equals_clean(tmp_path, empty_cache, two_pythons, number, steps):
    system, platform, cache_name, is_tuned = SETUPS[number % len(SETUPS)]
    chance = random.Random(number)
    project = Project(system, platform, toolkit=chance.randrange(2))
    generator = chance.choice(("Ninja", "Unix Makefiles"))
    with started_cache(cache_name) if cache_name else nullcontext() as cache:
        environ = cache.env | {"ARCHBUILD_LAUNCHER": cache.program} if cache else {}
        tree = Tree(tmp_path / "incremental", project, generator, environ, two_pythons())
        tree.update()
        tree.configure()
        if is_tuned:
            assert "sm_86 from compute_80" in archbuild("tune", "--write", cwd=tree.root, env=tree.env).stdout
        tree.build()

        edits = [f"{system} ({generator}), {platform}, {cache_name or 'no cache'}, tuned: {is_tuned}"]
        for step in range(steps):
            edits.append(edit(chance, project, tree))
            clean = Tree(tmp_path / f"clean-{step}", project, "Ninja", {}, two_pythons())
            clean.update()
            clean.configure()
            is_the_same = tree.code() == clean.code()
            assert is_the_same, "\n".join(edits)
            shutil.rmtree(clean.top)
