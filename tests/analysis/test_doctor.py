"""Real toolkits; the driver, and the files of a container, are mocks."""

import json
import os
import sys

import pytest
from support import hosts, mocks, toolchains
from support.projects import archbuild, run, script, write

from archbuild.hardware.facts import Release
from archbuild.machine.gpus import access_problems
from archbuild.model.build import Machine


def doctor(directory, **environ):
    return json.loads(archbuild("doctor", "--json", cwd=directory, env=environ).stdout)


def test_several_toolkits_and_no_gpu(tmp_path):
    old, new = (toolchains.cuda_home(release) for release in ("12.4", "12.9"))
    environ = {"CUDA_HOME": old, "CUDA_PATH": new, "TORCH_CUDA_ARCH_LIST": "8.0;12.0"}
    report = doctor(tmp_path, **environ)
    first, second = report["toolkits"][:2]
    assert (first["version"], first["from"], first["emits"][-1]) == ("12.4", "CUDA_HOME", "90a")
    assert (second["version"], second["from"], second["emits"][-1]) == ("12.9", "CUDA_PATH", "121f")
    assert report["build"]["compiler"] == str(old / "bin/nvcc")
    assert (report["gpus"], report["variables"]["TORCH_CUDA_ARCH_LIST"]) == ([], "8.0;12.0")
    assert f"CUDA 12.9 is installed at {new}" in "".join(report["problems"])
    assert "since CUDA_HOME is the first location" in archbuild("doctor", cwd=tmp_path, env=environ).stdout


@pytest.mark.parametrize(
    ("release", "gpu", "driver", "says"),
    [
        ("13.0", 90, 12080, ["cannot run any code from CUDA 13.0", "driver 580"]),
        ("12.9", 90, 12040, ["cannot JIT-compile PTX from CUDA 12.9. SASS still runs", "driver 575"]),
        (
            "12.4",
            120,
            12080,
            ["cannot emit SASS for 12.0", "CUDA 12.8 or later", "CUDA_CACHE_PATH", "CUDA_CACHE_MAXSIZE"],
        ),
        ("12.8", 90, 12080, []),
    ],
)
def test_the_driver_and_the_gpu_against_the_toolkit(tmp_path, release, gpu, driver, says):
    library = mocks.driver(tmp_path, [gpu], driver)
    report = doctor(tmp_path, CUDA_HOME=toolchains.cuda_home(release), LD_LIBRARY_PATH=library)
    assert len(report["problems"]) == bool(says), report["problems"]
    assert all(text in report["problems"][0] for text in says)


def test_the_projects_groups_count_though_no_build_has_named_its_files(tmp_path):
    table = '[tool.archbuild]\ntargets = "10.0"\nkernels.k = { sources = "k.cu", needs = "tcgen05" }'
    write(tmp_path, {"pyproject.toml": table, "k.cu": ""})
    assert "k.cu" in "".join(doctor(tmp_path, CUDA_HOME=toolchains.cuda_home("12.4"))["problems"])


def test_a_host_compiler_that_is_too_new(tmp_path):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), "CUDAHOSTCXX": hosts.from_the_future(tmp_path)}
    (problem,) = doctor(tmp_path, **environ)["problems"]
    assert "is too new for this CUDA release" in problem
    fix = problem.rpartition("set CUDAHOSTCXX=")[2].removesuffix(".")
    assert doctor(tmp_path, **environ | {"CUDAHOSTCXX": fix})["problems"] == []
    write(tmp_path, {"pyproject.toml": '[tool.archbuild]\nflags = "-allow-unsupported-compiler"'})
    assert "too new" not in "".join(doctor(tmp_path, **environ)["problems"])


def test_a_host_compiler_that_has_only_c(tmp_path):
    """Without its usual place, the real gcc finds no cc1plus, as when g++ is not installed."""
    only_c = script(tmp_path / "gcc", 'GCC_EXEC_PREFIX=/nowhere/ exec gcc "$@"')
    problems = doctor(tmp_path, CUDA_HOME=toolchains.cuda_home("13.0"), CUDAHOSTCXX=only_c)["problems"]
    assert "CUDAHOSTCXX" in "".join(problems)


def test_a_glibc_that_is_too_new(tmp_path):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0"), "CUDAHOSTCXX": hosts.with_newer_glibc(tmp_path)}
    (problem,) = doctor(tmp_path, **environ)["problems"]
    assert "older glibc" in problem


@pytest.mark.parametrize(("release", "is_too_old"), [("13.0", False), ("newest", True)])
def test_an_old_sccache(tmp_path, release, is_too_old):
    report = doctor(tmp_path, CUDA_HOME=toolchains.cuda_home(release), ARCHBUILD_LAUNCHER=toolchains.old_sccache())
    assert ["Upgrade sccache" in problem for problem in report["problems"]] == [True] * is_too_old


def test_a_torch_project_gets_torchs_toolkit(tmp_path, with_torch):
    old, new = toolchains.cuda_home("12.9"), toolchains.cuda_home("13.0")
    write(tmp_path, {"setup.py": "from torch.utils import cpp_extension", "k.cu": ""})
    environ = with_torch | {"CUDACXX": new / "bin/nvcc", "CUDA_HOME": old}
    asked = "from torch.utils.cpp_extension import CUDA_HOME; print(CUDA_HOME)"
    assert run(sys.executable, "-c", asked, env=environ).stdout.strip() == str(old)
    report = doctor(tmp_path, **environ)
    assert (report["build"]["compiler"], report["build"]["from"]) == (str(old / "bin/nvcc"), "torch's CUDA_HOME")
    (problem,) = report["problems"]
    assert "torch is built for CUDA 13.0, and refuses" in problem
    assert "CUDA 12.9" in archbuild("plan", cwd=tmp_path, env=environ).stdout


def test_no_fix_is_a_toolkit_that_torch_refuses(tmp_path, with_torch):
    environ = with_torch | {"CUDA_PATH": toolchains.cuda_home("12.9"), "ARCHBUILD_TARGETS": "7.0;8.0"}
    assert "CUDA 12.9 is installed" in archbuild("plan", cwd=tmp_path, env=environ).stderr
    write(tmp_path, {"setup.py": "from torch.utils import cpp_extension"})
    said = archbuild("plan", cwd=tmp_path, env=environ).stderr
    assert ("is installed" in said, "takes a torch for CUDA 12" in said) == (False, True)


def test_a_variable_that_points_nowhere(tmp_path):
    report = doctor(tmp_path, CUDA_HOME=tmp_path / "gone")
    assert report["build"] is None
    assert ["which does not exist" in problem for problem in report["problems"]] == [True]


@pytest.mark.parametrize(
    ("files", "driver", "says"),
    [
        ([".dockerenv", "proc/driver/nvidia/version"], None, "--gpus all"),
        ([".dockerenv", "sys/class/kfd/kfd"], None, "--device /dev/kfd"),
        (["dev/kfd"], None, "may not open /dev/kfd"),
        ([], Release(13, 0), "finds no GPU"),
        ([".dockerenv"], None, None),
    ],
)
def test_access_to_the_gpu(tmp_path, monkeypatch, files, driver, says):
    write(tmp_path, dict.fromkeys(files, ""))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root may open anything.
    problems = access_problems(Machine(driver_release=driver), {}, tmp_path)
    assert [says in problem.message for problem in problems] == ([True] if says else [])
