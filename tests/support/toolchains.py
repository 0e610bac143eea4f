"""Real compilers and tools, fetched once into a cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from archbuild.compilers.nvcc_wheels import linkable_program

CACHE = Path(os.environ.get("ARCHBUILD_TEST_CACHE") or Path.home() / ".cache/archbuild-tests")
PTXAS_RELEASES = ("11.8", "12.0", "12.1", "12.4", "12.8", "12.9", "13.0", "newest")
TORCH = "2.14.1"
NVCC_RELEASES = ("12.4", "12.8", "12.9", "13.0", "newest")


def missing(what):
    """A skip for a contributor, and a failure in CI."""
    (pytest.fail if os.environ.get("ARCHBUILD_REQUIRE_TOOLCHAINS") else pytest.skip)(f"needs {what}")


def _skip_if_quick():
    """`make test-quick` runs the tests that ask for no tool here, since a bare machine would have to download it."""
    if os.environ.get("ARCHBUILD_TEST_QUICK"):
        pytest.skip("needs a download")


def program(name):
    _skip_if_quick()
    return Path(shutil.which(name) or missing(name))


def fetch(name, command):
    """The directory that `command` fills, the first time that it is asked for."""
    _skip_if_quick()
    directory, done = CACHE / name, CACHE / f"{name}.done"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not done.exists():
            shutil.rmtree(directory, ignore_errors=True)
            result = subprocess.run(command(directory), capture_output=True, text=True)
            if result.returncode:
                missing(f"{name}, which could not be fetched:\n{result.stderr[-1000:]}")
            done.touch()
    return directory


def from_pypi(name, *requirements):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    return fetch(name, lambda directory: [*install, "--target", directory, *requirements])


def from_conda_forge(name, *packages):
    def command(directory):
        client = shutil.which("mamba") or shutil.which("conda")
        client = shutil.which("micromamba") or client or missing("micromamba, mamba or conda")
        return [client, "create", "-q", "-y", "-p", directory, "--override-channels", "-c", "conda-forge", *packages]

    return fetch(name, command)


def nvcc_wheels(release):
    """The directory that the wheels are installed in, as site-packages would hold them."""
    version = "13.*" if release == "newest" else f"{release}.*"
    return from_pypi(f"cuda-{release}", f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}")


def tile_compiler():
    """The directory of the program that the newest nvcc needs on PATH for --enable-tile."""
    return from_pypi("tileiras", "cuda-toolkit[nvvm,tileiras]==13.*") / "nvidia/cu13/bin"


def cuda_home(release):
    if release.startswith("12."):
        packages = (f"cuda-version={release}", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
        return from_conda_forge(f"cuda-{release}", *packages)
    return nvcc_wheels(release) / "nvidia/cu13"


def nvcc(release):
    return cuda_home(release) / "bin/nvcc"


def linkable_nvcc(release):
    """For builds that do not go through archbuild, since NVIDIA's wheels cannot link as they are laid out."""
    return linkable_program(nvcc(release))


def cuda_for_cross_builds(directory):
    """CUDA 13.0 as NVIDIA's installer lays it out, with the runtime for aarch64 beside this machine's."""
    install = [program("uv"), "pip", "install", "--quiet", "--python", sys.executable, "cuda-toolkit[cudart]==13.0.*"]
    install += ["--python-platform", "aarch64-manylinux_2_28"]
    for_arm = fetch("cudart-aarch64", lambda target: [*install, "--target", target]) / "nvidia/cu13"
    home = cuda_home("13.0")
    links = {name: home / name for name in ("nvvm", "include", "lib")}
    links |= {f"bin/{path.name}": path for path in (home / "bin").iterdir()}
    for target, runtime in {"x86_64-linux": home, "aarch64-linux": for_arm}.items():
        links |= {f"targets/{target}/include": home / "include", f"targets/{target}/lib": runtime / "lib"}
    for name, real in links.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).symlink_to(real)
    return directory


def ptxas(release):
    if not release.startswith(("11.", "12.")):
        return cuda_home(release) / "bin/ptxas"
    wheel = f"nvidia-cuda-nvcc-cu{release[:2]}=={release}.*"
    return from_pypi(f"ptxas-{release}", wheel) / "nvidia/cuda_nvcc/bin/ptxas"


def cuobjdump(*, old=False):
    """The newest one refuses some cubins of early CUDA 12 releases."""
    if old:
        return (
            from_conda_forge("cuobjdump-12.4", "cuda-version=12.4", "cuda-cuobjdump", "cuda-nvdisasm") / "bin/cuobjdump"
        )
    return from_pypi("binary-tools", "nvidia-cuda-cuobjdump", "nvidia-cuda-nvdisasm") / "nvidia/cu13/bin/cuobjdump"


def nvdisasm(*, old=False):
    return cuobjdump(old=old).with_name("nvdisasm")


def torch():
    """A directory for PYTHONPATH, with a CUDA build of torch."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", f"torch=={TORCH}", "numpy"]
    install.append("cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]")
    return fetch("torch", lambda directory: [*install, "--target", directory / "site-packages"]) / "site-packages"


def new_clang_for_hip():
    """The variables under which clang 22 compiles HIP, with conda-forge's device libraries and Debian's headers."""
    libraries = from_conda_forge("rocm-device-libs", "rocm-device-libs=6.4.3") / "lib/amdgcn/bitcode"
    header = Path(__file__).with_name("wavefront_size.h")
    return {"HIPCXX": program("clang++-22"), "HIP_DEVICE_LIB_PATH": libraries, "HIPFLAGS": f"-include {header}"}


def newest_clang():
    """It generates code for every AMD GPU target in the data."""
    return from_conda_forge("clang-23", "clang=23", "clangxx=23") / "bin/clang++"


def cuda_for_clang(directory):
    """Clang knows only the layout of NVIDIA's installer, and its own headers include cuRAND's."""
    home = cuda_home("12.8")
    (target,) = home.glob("targets/*")
    directory.mkdir()
    for name, real in {"nvvm": home / "nvvm", "include": target / "include", "lib64": target / "lib"}.items():
        (directory / name).symlink_to(real)
    (directory / "bin").mkdir()
    for name in ("nvcc", "ptxas", "fatbinary", "nvlink"):
        shutil.copy(home / "bin" / name, directory / "bin")
    return {"CUDACXX": program("clang++-22"), "CUDA_HOME": directory, "CPATH": curand_headers()}


def _wheel(name, version, platform=None):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"{name}=={version}"]
    if platform:
        download += ["--platform", platform]
    return next(
        fetch(f"{name}-{platform or 'wheel'}", lambda directory: [*download, "--dest", directory]).glob("*.whl")
    )


def public_wheel(name, version):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"{name}=={version}"]
    return next(fetch(f"{name}-{version}", lambda directory: [*download, "--dest", directory]).glob("*.whl"))


def bitsandbytes_wheel():
    return _wheel("bitsandbytes", "0.50.2")


def bitsandbytes_wheel_for_windows():
    return _wheel("bitsandbytes", "0.50.2", "win_amd64")


def gsplat_wheel():
    """It holds the CUDA sources, which gsplat compiles on first use."""
    return _wheel("gsplat", "1.5.3")


def _sdist_that_imports_torch(name, version, *variables):
    """pip runs an sdist's setup.py even to download it."""
    download = ["env", f"PYTHONPATH={torch()}", *variables, sys.executable, "-m", "pip"]
    download += ["download", "--quiet", "--no-deps", "--no-build-isolation", f"{name}=={version}"]
    return next(fetch(name, lambda directory: [*download, "--dest", directory]).glob("*.tar.gz"))


def causal_conv1d_sdist():
    return _sdist_that_imports_torch("causal-conv1d", "1.7.0", "CAUSAL_CONV1D_SKIP_CUDA_BUILD=TRUE")


def torch_cluster_sdist():
    return _sdist_that_imports_torch("torch-cluster", "1.6.3")


def torch_wheel():
    return _wheel("torch", TORCH)


def cutlass():
    """CUTLASS's source directory, and the options that its examples compile with."""
    source = from_pypi("cutlass-4.2", "--no-deps", "nvidia-cutlass==4.2.0.0") / "cutlass_library/source"
    directories = [source / name for name in ("include", "tools/util/include", "examples/common")]
    return source, [f"-I{directory}" for directory in (*directories, curand_headers())]


def curand_headers():
    return from_pypi("curand", "--no-deps", "nvidia-curand") / "nvidia/cu13/include"


def mojo():
    """Its launcher finds its parts from the environment that it is installed in."""
    script = 'uv venv -q "$0" && export VIRTUAL_ENV="$0" && uv pip install -q "mojo-compiler==1.2.*" max-mojo-libs'
    script += " && uv pip install -q --no-deps max-core==26.7.0"
    program("uv")
    return fetch("mojo", lambda directory: ["sh", "-c", script, directory]) / "bin/mojo"


def python(version):
    return from_conda_forge(f"python-{version}", f"python={version}") / "bin/python"


def actionlint():
    return from_conda_forge("actionlint", "actionlint") / "bin/actionlint"


def sccache():
    return from_conda_forge("sccache", "sccache") / "bin/sccache"


def old_sccache():
    return from_pypi("sccache-0.16", "sccache==0.16.*") / "bin/sccache"


def unsound_sccache():
    """The last release that trusts `nvcc -E`."""
    return from_pypi("sccache-0.9.0", "sccache==0.9.0") / "bin/sccache"


def cmake(release):
    directory = from_pypi(f"cmake-{release}", "cmake" if release == "newest" else f"cmake=={release}.*")
    return directory / "cmake/data/bin/cmake"
