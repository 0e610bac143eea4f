"""A strict build passes every correct project, and no project in which a promised launch has no working code.

Project N is the same on every run. `make test-random-projects SEED=N COUNT=1` repeats it, and a failure shows it.
"""

import os
import re

import pytest
from support import toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.generated_projects import GeneratedProject
from support.launches import MOCK_RUNTIME, Launches
from support.projects import run
from support.wheels import STRICT

IN_CI = {
    1010: "private launchers",
    1125: "shared-stub",
    1023: "undefined-symbol",
    1040: "shared-arch-list",
    1006: "registered kernels",
    1003: "templates that host and device instantiate differently",
    1002: "hollow-kernel",
    1096: "assertions under NDEBUG",
    1058: "dark-code",
}
"""Each of these projects fails if that part of the build is switched off."""


def seeds():
    if "ARCHBUILD_RANDOM_COUNT" not in os.environ:
        return IN_CI
    first = int(os.environ.get("ARCHBUILD_RANDOM_SEED") or 0)
    return range(first, first + int(os.environ["ARCHBUILD_RANDOM_COUNT"]))


def environment(project):
    if project.is_cuda:
        return STRICT | {"CUDA_HOME": toolchains.cuda_home(project.toolkit)}
    compiler = toolchains.new_clang_for_hip() if project.toolkit == "clang" else {"HIPCXX": toolchains.program("hipcc")}
    return STRICT | compiler | {"ARCHBUILD_PLATFORM": "hip"}


def build(project, root):
    """The output, and the library if the build succeeded."""
    files = {**project.sources(), "mock.cpp": MOCK_RUNTIME}
    on_gpu = [file.name for file in project.files]
    functions = dict.fromkeys(function for function, _, _ in project.promises)
    # A linker takes from a static library only what something refers to.
    files["host.cpp"] += "".join(f'extern "C" void {name}(int *, int);\n' for name in functions)
    files["host.cpp"] += f"void (*all[])(int *, int) = {{{', '.join(functions)}}};\n"
    settings, env = {"targets": project.targets}, environment(project)
    if project.system == "setuptools":
        arguments = f"extra_compile_args={{'nvcc': {['-rdc=true'] * project.relocatable}}}"
        arguments += f", undef_macros={['NDEBUG'] * project.has_assertions}"
        extension = f"ext_modules=[Extension('ext', {[*on_gpu, 'host.cpp', 'mock.cpp']}, {arguments})]"
        built = SetuptoolsProject(root, extension, files, settings, env=env)
        output = built.build(ok=None)
        return output, next(root.glob("ext*.so"), None)

    in_archive = on_gpu[1:] if "static" in project.system and not project.relocatable else []
    lists = f"add_library(k SHARED {' '.join(name for name in on_gpu if name not in in_archive)} host.cpp mock.cpp)\n"
    lists += f"set_target_properties(k PROPERTIES CUDA_SEPARABLE_COMPILATION {int(project.relocatable)})\n"
    lists += "archbuild_apply(k)\n"
    if in_archive:
        lists += f"add_library(part STATIC {' '.join(in_archive)})\narchbuild_apply(part)\n"
        lists += "target_link_libraries(k PRIVATE part)\n"
    if project.has_assertions:
        lists = 'foreach(each CUDA HIP)\nset(CMAKE_${each}_FLAGS_RELEASE "-O2")\nendforeach()\n' + lists
    built = CMakeProject(root, lists, files, settings, env=env)
    output = built.configure("-DCMAKE_BUILD_TYPE=Release")
    result = run(built.cmake, "--build", built.out, "-j1", env=env, ok=None)
    return output + result.output, None if result.returncode else built.library("k")


@pytest.mark.parametrize("seed", seeds())
def test_no_miss_and_no_false_alarm(tmp_path, seed):
    project = GeneratedProject(seed)
    output, library = build(project, tmp_path / "p")
    alarms = re.findall(r"(?:warning|error)\[[a-z-]+\]", output)
    assert "Traceback" not in output, output
    assert library or alarms, f"The build broke.\n{output}\n{project}"
    assert project.fault or not alarms, f"A false alarm.\n{output}\n{project}"
    if library:
        launches = Launches(library, dict.fromkeys(function for function, _, _ in project.promises))
        broken = [promise[:2] for promise in project.promises if not launches.stores(*promise)]
        assert not broken, f"A miss: {broken} {launches.load_error}\n{output}\n{project}"
