"""`make demo`: installs ext_project with pip, under build isolation, and shows what each file got."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
EXAMPLE = REPOSITORY / "examples/ext_project"
WORK = Path(sys.prefix)
TRY_IT = """
import ext_project
try:
    print("axpy(2, [1, 2], [10, 20]) =", ext_project.axpy(2, [1, 2], [10, 20]))
except ext_project.UnsupportedGpuError as error:
    print(f"UnsupportedGpuError: {error}")
"""


def python(*arguments: object, environ: dict[str, str] | None = None) -> None:
    if status := subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | (environ or {})).returncode:
        sys.exit(status)


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def install() -> None:
    heading("Installing archbuild and cuobjdump")
    python("-m", "pip", "install", "--quiet", "pip>=23.1", REPOSITORY, "nvidia-cuda-cuobjdump")

    heading("pip install examples/ext_project")
    shutil.rmtree(WORK / "build", ignore_errors=True)
    # archbuild is on no index, so the isolated build is bound to this clone. pip's age decides which variable it reads.
    (WORK / "constraints.txt").write_text(f"archbuild @ {REPOSITORY.as_uri()}\n")
    constraints = dict.fromkeys(("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), (WORK / "constraints.txt").as_uri())
    python(
        "-m", "pip", "install", "--quiet", f"--config-settings=build-dir={WORK / 'build'}", EXAMPLE, environ=constraints
    )


def show() -> None:
    # A fetched toolkit is gone after the build, so the plan is shown from archbuild's data for that release.
    compiler = next(WORK.glob("build/CMakeFiles/*/CMakeCUDACompiler.cmake")).read_text()
    release = re.findall(r'CMAKE_CUDA_COMPILER_VERSION "(\d+\.\d+)', compiler)[0]
    installed = Path(re.findall(r'CMAKE_CUDA_COMPILER "(.*)"', compiler)[0])
    assembler = installed.with_name("ptxas")
    gone = assembler.is_symlink() and not assembler.exists()
    heading("archbuild plan")
    python(
        "-m",
        "archbuild",
        "plan",
        "--project",
        EXAMPLE,
        "--toolkit",
        f"cuda-{release}" if gone else installed,
    )

    heading("What cuobjdump finds in each compiled file")
    cuobjdump = next(Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/cuobjdump"))
    for compiled in sorted(WORK.glob("build/CMakeFiles/_C.dir/csrc/*.cu.o")):
        listing = subprocess.check_output([cuobjdump, compiled], text=True)
        found = re.findall(r"Fatbin (elf|ptx) code:\s+=+\s+arch = sm_(\w+)", listing)
        print(f"csrc/{compiled.stem:12}", *(f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in found))

    heading("Calling a kernel")
    python("-c", TRY_IT)


if __name__ == "__main__":
    os.environ["ARCHBUILD_PLATFORM"] = "cuda"  # The example lists both vendors, and what follows reads CUDA code.
    install()
    show()
