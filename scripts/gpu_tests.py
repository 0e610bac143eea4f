"""Holds archbuild's verdicts to a real NVIDIA GPU: `python scripts/gpu_tests.py DIRECTORY [--build-only]`.

The directory is built first if it is not there, which takes archbuild and nvcc but no GPU. To run it takes only the
driver, NumPy, pytest and the same release of Python, so it can be carried to another machine.
"""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
TARGETS = "7.5;8.0;8.6;9.0;10.0;12.0"
VERDICTS = "verdicts.json"
# Each file has these images, and its kernel stores which of them runs. PTX has a number that no SASS beside it has.
CHOICES = {
    "a_or_plain": "sm_90 sm_90a sm_100 sm_100a sm_120 sm_120a",
    "a_or_f": "sm_100f sm_100a sm_120f sm_120a",
    "f_or_later_plain": "sm_100f sm_103 sm_120f sm_121",
    "sass_or_ptx": "compute_75 sm_80 sm_86 sm_90",
    "older_or_newer_ptx": "compute_75 compute_86",
}
HEADER = """
template <class Launch> int stored_by(Launch launch) {
  int *v, result = -1;
  if (cudaMalloc(&v, sizeof *v) || cudaMemset(v, 0, sizeof *v)) return -1;
  launch(v);
  if (cudaGetLastError() || cudaMemcpy(&result, v, sizeof *v, cudaMemcpyDeviceToHost)) return -1;
  return result;
}
template <int N> __global__ void fill(int *v) { *v = N; }
template <int N> __attribute__((noinline)) void launch_fill(int *v) { fill<N><<<1, 1>>>(v); }
"""
WHICH_IMAGE = """
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  *v = __CUDA_ARCH__ + 2;
#elif defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
  *v = __CUDA_ARCH__ + 1;
#elif defined(__CUDA_ARCH__)
  *v = __CUDA_ARCH__;
#endif
"""
FAILED = -1


def source(name: str, body: str) -> str:
    kernel = f"static __global__ void k(int *v) {{\n{body}\n}}\n"
    return f'{HEADER}{kernel}extern "C" int {name}() {{ return stored_by([](int *v) {{ k<<<1, 1>>>(v); }}); }}\n'


def write_probes(root: Path) -> None:
    files = {"hollow.cu": source("hollow", "#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 1000\n*v = 1;\n#endif")}
    # The linker meets the narrow file's launcher first.
    for name in ("narrow", "wide"):
        files[f"{name}.cu"] = f'{HEADER}extern "C" int {name}() {{ return stored_by(launch_fill<7>); }}\n'
    table = f'[tool.archbuild]\ntargets = "{TARGETS}"\nallow = ["hollow-kernel", "dark-code"]\n'
    table += 'kernels.narrow = { sources = "narrow.cu", images = "7.5" }\n'
    extension = f"Extension('probes', {sorted(files)}, extra_objects={[f'{name}.o' for name in CHOICES]})"
    files["setup.py"] = f"from setuptools import *\nsetup(name='probes', py_modules=[], ext_modules=[{extension}])\n"
    for name, text in {**files, "pyproject.toml": table}.items():
        (root / name).write_text(text)


def images_named(names: Iterable[str]) -> list:
    """In the order in which archbuild passes them to nvcc."""
    from archbuild.hardware.images import CudaImage, in_order_of_options

    parts = (name.partition("_") for name in names)
    return in_order_of_options(replace(CudaImage.named(name), ptx=kind == "compute") for kind, _, name in parts)


def compile_choices(root: Path) -> None:
    """A plan gives each GPU one image, so nvcc is called directly for the files that have several to pick from."""
    import archbuild

    nvcc = archbuild.plan(root).toolkit.program
    for name, images in CHOICES.items():
        (root / f"{name}.in").write_text(source(name, WHICH_IMAGE))
        codes = [f"-gencode=arch=compute_{each.architecture},code={each}" for each in images_named(images.split())]
        options = ["-Xcompiler=-fPIC", *codes, "-x", "cu", "-c", f"{name}.in", "-o", f"{name}.o"]
        subprocess.run([nvcc, *options], cwd=root, check=True)


def verdicts(site: Path) -> dict[str, dict[str, int]]:
    """For each GPU, what each probe should return, by archbuild's manifest and its rule for picking an image."""
    from archbuild.hardware.gpus import known_gpus
    from archbuild.hardware.images import pick

    (manifest,) = site.glob("probes-*.dist-info/archbuild.json")
    records = {name.removesuffix(".cu"): each for name, each in json.loads(manifest.read_text())["sources"].items()}
    records |= {name: {"images": images.split()} for name, images in CHOICES.items()}
    expected: dict[str, dict[str, int]] = {}
    for name, record in records.items():
        for gpu in known_gpus("cuda"):
            if not (image := pick(images_named(record["images"]), gpu)):
                answer = FAILED
            elif name in CHOICES:
                answer = image.number * 10 + ("", "f", "a").index(image.suffix)
            else:
                answer = int(str(image) not in record["hollow"]) if name == "hollow" else 7
            expected.setdefault(str(gpu), {})[name] = answer
    return expected


def build(directory: Path) -> None:
    site = directory / "site"
    with tempfile.TemporaryDirectory() as scratch:
        projects = [
            Path(shutil.copytree(EXAMPLES / name, Path(scratch, name)))
            for name in ("ext_project", "setuptools_project")
        ]
        projects.append(Path(scratch, "probes"))
        projects[-1].mkdir()
        write_probes(projects[-1])
        compile_choices(projects[-1])
        for project in projects:
            command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check", project]
            subprocess.run(command, env=os.environ | {"ARCHBUILD_TARGETS": TARGETS}, check=True)
            with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
                wheel.extractall(site)
    shutil.copy(EXAMPLES / "ext_project/tests/test_kernels.py", directory)
    (directory / VERDICTS).write_text(json.dumps(verdicts(site), indent=1))


def this_gpu() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit("There is no GPU to test on: NVIDIA's driver is not installed.")
    major, minor = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0):
        sys.exit("There is no GPU to test on: NVIDIA's driver finds none.")
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    return f"{major.value}.{minor.value}"


def run(directory: Path, gpu: str) -> None:
    def python(*arguments: str) -> str:
        """Each probe has a process of its own, since a failed launch may spoil the next."""
        environ = os.environ | {"PYTHONPATH": "site"}
        done = subprocess.run([sys.executable, *arguments], cwd=directory, env=environ, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip() if done.returncode else done.stdout.strip()

    expected = json.loads((directory / VERDICTS).read_text()).get(gpu) or sys.exit(f"archbuild does not know {gpu}.")
    (library,) = directory.absolute().glob("site/probes.*.so")
    call = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1])[sys.argv[2]]())"
    results = {name: (str(answer), python("-c", call, str(library), name)) for name, answer in expected.items()}
    results["setuptools_project"] = ("6.0", python("-c", "import setuptools_project as p; print(p.scale(2, 3))"))
    run_tests = "import pytest, sys; sys.exit(pytest.main(['-qq', '-rN', 'test_kernels.py']) or print('\\npassed'))"
    results["ext_project"] = ("passed", python("-c", run_tests).rpartition("\n")[2])
    for name, (right, found) in results.items():
        print(f"{gpu}  {name:20} {'ok' if found == right else f'expected {right}, found {found}'}")
    if any(found != right for right, found in results.values()):
        sys.exit("This GPU disagrees with archbuild.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--build-only", action="store_true", help="build for another machine, and run nothing")
    options = parser.parse_args()
    gpu = "" if options.build_only else this_gpu()
    if options.build_only or not (options.directory / VERDICTS).exists():
        build(options.directory)
    if gpu:
        run(options.directory, gpu)


if __name__ == "__main__":
    main()
