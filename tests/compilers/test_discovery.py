import os
import re
import sys
from pathlib import Path

import pytest
from support import mocks, toolchains
from support.plans import codes, message, plan_one
from support.projects import run, script

import archbuild
from archbuild.compilers import candidates
from archbuild.hardware.releases import cuda_architectures


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A machine with no toolkit. Gives the directory that stands for /usr/local."""
    monkeypatch.setattr(candidates, "SYSTEM_ROOT", tmp_path)
    (tmp_path / "usr/local").mkdir(parents=True)
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/gcc").symlink_to(toolchains.program("gcc"))
    monkeypatch.setenv("PATH", str(tmp_path / "tools"))
    return tmp_path / "usr/local"


def found(root):
    toolkit = plan_one(root, "9.0", toolkit=None).toolkit
    return str(toolkit.origin), str(toolkit.version)


@pytest.mark.parametrize("release", toolchains.NVCC_RELEASES)
def test_a_real_nvcc_offers_what_the_data_says_and_accepts_all_of_it(tmp_path, release):
    plan = plan_one(tmp_path, "9.0", toolchains.cuda_home(release))
    assert plan.toolkit.architectures == cuda_architectures(plan.toolkit.version)
    assert not plan.diagnostics
    for name in plan.toolkit.architectures:
        run(
            plan.toolkit.program,
            "--dryrun",
            "-c",
            "k.cu",
            f"-gencode=arch=compute_{name},code=sm_{name}",
            cwd=tmp_path,
        )


@pytest.mark.parametrize("keyword", ["all", "all-major"])
@pytest.mark.parametrize("release", ["12.4", "12.9", "newest"])
def test_all_means_what_nvcc_means(tmp_path, monkeypatch, release, keyword):
    # nvcc's own lists have the Tegra GPUs on every CPU architecture.
    monkeypatch.setattr("archbuild.compilers.nvcc_toolkit._cpu", lambda *_: "aarch64")
    source = plan_one(tmp_path, keyword, toolchains.nvcc(release)).sources["k.cu"]
    steps = run(toolchains.nvcc(release), "--dryrun", "-c", "k.cu", f"-arch={keyword}", cwd=tmp_path).output
    embedded = {f"{'sm' if kind == 'elf' else 'compute'}_{n}" for kind, n in re.findall(r"kind=(\w+),sm=(\w+)", steps)}
    assert set(source.images) == embedded


def test_the_order_of_locations(tmp_path, monkeypatch, system):
    homes = {release: toolchains.cuda_home(release) for release in ("12.4", "12.8", "12.9")}
    wheels = toolchains.nvcc_wheels("13.0")
    with pytest.raises(archbuild.ArchbuildError, match="Found no nvcc in CUDACXX, CUDA_HOME"):
        found(tmp_path)
    (system / "cuda-12.4").symlink_to(homes["12.4"])
    (system / "cuda-12.9").symlink_to(homes["12.9"])
    assert found(tmp_path) == (str(system / "cuda-12.9"), "12.9")
    (system / "cuda").symlink_to(homes["12.4"])
    assert found(tmp_path) == (str(system / "cuda"), "12.4")
    monkeypatch.setenv("CONDA_PREFIX", str(homes["12.8"]))
    assert found(tmp_path) == ("conda", "12.8")
    script(tmp_path / "tools/nvcc", f'exec {homes["12.4"]}/bin/nvcc "$@"')
    assert found(tmp_path) == ("PATH", "12.4")
    monkeypatch.setattr(sys, "path", [*sys.path, str(wheels)])
    assert found(tmp_path) == ("NVIDIA's wheels", "13.0")
    for variable, release, tail in (
        ("CUDA_PATH", "12.9", ""),
        ("CUDA_HOME", "12.8", ""),
        ("CUDACXX", "12.4", "/bin/nvcc -O2"),
    ):
        monkeypatch.setenv(variable, f"{homes[release]}{tail}")
        assert found(tmp_path) == (variable, release)


def test_another_installed_toolkit_is_named_but_not_taken(tmp_path, monkeypatch, system):
    monkeypatch.setenv("CUDA_HOME", str(toolchains.cuda_home("12.4")))
    assert "installed" not in message(plan_one(tmp_path, "12.0", None), "jit-fallback")

    (system / "cuda-13.0").symlink_to(toolchains.cuda_home("13.0"))
    plan = plan_one(tmp_path, "12.0", None)
    assert plan.sources["k.cu"].images == ("compute_90",)
    assert f"CUDA 13.0 is installed at {system}/cuda-13.0: set CUDA_HOME to use it." in message(plan, "jit-fallback")
    assert "though it cannot emit 7.0" in message(plan_one(tmp_path, "7.0;12.0", None), "jit-fallback")

    (system / "cuda-12.8").symlink_to(toolchains.cuda_home("12.8"))
    assert "CUDA 12.8 is installed" in message(plan_one(tmp_path, "7.0;12.0", None), "jit-fallback")
    monkeypatch.setenv("CUDA_HOME", str(system / "cuda-13.0"))
    with pytest.raises(archbuild.ArchbuildError, match=r"CUDA 12\.8 is installed"):
        plan_one(tmp_path, "6.1", None)


@pytest.mark.parametrize(("part", "path"), [("ptxas", "bin/ptxas"), ("nvvm", "nvvm"), ("headers", "include")])
def test_a_toolkit_with_a_part_from_another_release(tmp_path, part, path):
    own, other = toolchains.cuda_home("13.0"), toolchains.cuda_home("newest")
    (tmp_path / "mixed/bin").mkdir(parents=True)
    for name in ["nvvm", "include", *(f"bin/{name}" for name in os.listdir(own / "bin"))]:
        (tmp_path / "mixed" / name).symlink_to((other if name == path else own) / name)
    plan = plan_one(tmp_path, "9.0", tmp_path / "mixed")
    assert codes(plan, "warning") == {"mixed-toolkit"}
    assert f"is from CUDA 13.0, but uses {part} from 13." in message(plan, "mixed-toolkit")


def test_a_link_to_nvcc_is_refused_with_the_real_path(tmp_path):
    (tmp_path / "nvcc").symlink_to(toolchains.nvcc("13.0"))
    with pytest.raises(archbuild.ArchbuildError, match=r"finds no nvcc\.profile") as refusal:
        plan_one(tmp_path, "9.0", tmp_path / "nvcc")
    assert str(Path(toolchains.nvcc("13.0")).resolve()) in str(refusal.value)


def test_a_mock_for_cuda_9_2_is_read_from_its_version_and_help(tmp_path, system):
    plan = plan_one(tmp_path, "6.1;8.6", mocks.nvcc(tmp_path / "old", "9.2", "30 32 35 37 50 52 53 60 61 62 70 72"))
    assert plan.toolkit.architectures == cuda_architectures(plan.toolkit.version)
    assert plan.sources["k.cu"].images == ("sm_61", "compute_70")


def test_a_compiler_that_hangs_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr("archbuild.machine.process.TIMEOUT_SECONDS", 0.2)
    with pytest.raises(archbuild.ArchbuildError, match="gave no answer to --version"):
        plan_one(tmp_path, "9.0", script(tmp_path / "nvcc", "exec sleep 600"))
