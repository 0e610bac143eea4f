"""Under setuptools, a build that succeeds gives a wheel that works."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile

import pytest
from support import binaries, toolchains
from support.extensions import MODULE, SetuptoolsProject, library_in
from support.hip import HEADER, RELOCATABLE_SOURCES
from support.plans import pyproject
from support.projects import archbuild, guarded_kernel, kernel, run, script, write
from support.wheels import STRICT, build_wheel, failures, member, verify


def wheel_of(project, env=None, ok=True):
    return build_wheel(project.root, "setuptools.build_meta", project.env | (env or {}), ok=ok)


def extension(*sources, more=""):
    return f"ext_modules=[Extension('ext', {list(sources)}, {more})]"


def test_hollow_files(tmp_path):
    files = {
        "hollow.cu": guarded_kernel("gone", "__CUDA_ARCH__ >= 800"),
        "turns.cu": guarded_kernel("old", "__CUDA_ARCH__ < 800") + guarded_kernel("young", "__CUDA_ARCH__ >= 800"),
        "traps.cu": "// needs: bf16_mma\n__global__ void gemm(int *out) { __brkpt(); *out = 1; }\n" + kernel("helper"),
    }
    project = SetuptoolsProject(tmp_path, extension(*files), files, {"targets": "T4;A100"})
    _, output = wheel_of(project, STRICT, ok=False)
    assert "warning[hollow-kernel]: hollow.cu is hollow in sm_75 (for 7.5)." in output
    assert "warning[hollow-kernel]: traps.cu is hollow in sm_80 (for 8.0).\n  It needs tensor cores" in output
    assert "note[hollow-kernel]: In turns.cu, young is hollow in sm_75 (for 7.5); old is hollow in sm_80" in output
    assert not list(tmp_path.rglob("*.so"))

    wheel, _ = wheel_of(project)
    assert "STG" not in binaries.sass(next(tmp_path.rglob("hollow.cu.o")), "sm_75")
    assert "note: hollow.cu is hollow in sm_75" in verify(wheel, status=0)
    assert [text.split()[0] for text in failures(wheel, "--require", "T4")] == ["hollow.cu"]
    assert [text.split()[0] for text in failures(wheel, "--require", "A100")] == ["traps.cu"]

    write(tmp_path, {"pyproject.toml": pyproject({"targets": "T4;A100", "allow": ["hollow-kernel"]})})
    verify(wheel_of(project, STRICT)[0], "--require", "T4;A100", status=0)


def test_a_device_link_is_judged_source_by_source(tmp_path):
    files = {
        "a.cu": "__device__ void put(int *);\nstatic " + kernel("a").replace("*out = 1", "put(out)"),
        "put.cu": "__device__ void put(int *v) {\n#if __CUDA_ARCH__ >= 800\n*v = 1;\n#endif\n}\n" + kernel("real"),
    }
    settings = {"targets": "T4;A100", "kernels": {"all": {"sources": "*.cu", "flags": "-rdc=true"}}}
    wheel, output = wheel_of(SetuptoolsProject(tmp_path, extension(*files), files, settings))
    assert "only trap: a. It has working code in sm_80." in output
    assert "put.cu is hollow" not in output
    assert [text.split()[0] for text in failures(wheel, "--require", "T4;A100")] == ["a.cu"]


def test_calls_of_a_file_that_is_left_out(tmp_path):
    calls = """
        #include "gemm.h"
        void supplied();
        void call() {
          supplied();
        #ifndef GUARDED
          plain(); gemm<float>(0);
        #endif
        }
    """
    files = {
        "gemm.h": """
            void plain();
            template <class T> void gemm(T *);
            #define INSTANTIATE(T) template void gemm<T>(T *);
        """,
        "hopper.cu": '// needs: wgmma\n#include "gemm.h"\nvoid plain() {}\nvoid supplied() {}',
        "instances.cu": '// needs: wgmma\n#include "gemm.h"\nINSTANTIATE(float)',
        "a.cu": kernel("a"),
        "calls.cpp": calls,
        "other.cpp": "void supplied() {}",
    }
    sources = ("module.cpp", "calls.cpp", "a.cu", "hopper.cu", "instances.cu")
    arguments = extension(
        *sources, more=f"libraries=['other'], runtime_library_dirs=['{tmp_path}'], library_dirs=['.']"
    )
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "A100"})
    run("c++", "-shared", "-fPIC", "other.cpp", "-o", "libother.so", cwd=tmp_path)
    output = project.build(ok=False)
    assert output.count("error[dropped-but-called]") == 2
    assert "refers to plain (_Z5plainv), from hopper.cu" in output
    assert "refers to gemm (_Z4gemmIfEvPT_), from instances.cu" in output
    assert "#ifdef ARCHBUILD_HAVE_INSTANCES" in output
    assert not list(tmp_path.glob("ext*.so"))

    write(tmp_path, {"calls.cpp": "#define GUARDED\n" + calls})
    project.build(env=STRICT)
    assert project.evaluate("import ext; print('loaded')") == "loaded"

    write(tmp_path, {"module.cpp": "", "hopper.cu": files["hopper.cu"] + MODULE})
    assert "by PyInit_ext, from hopper.cu" in project.build(ok=False)


def test_extensions_that_fail_or_go_away(tmp_path):
    arguments = "ext_modules=[Extension('ext', ['module.cpp', *os.environ['MAIN'].split()]), *optional]"
    preamble = "import os\noptional = [Extension('h', ['h.cu'], optional=True)] if os.environ['H'] else []"
    files = {"a.cu": kernel("a"), "h.cu": kernel("h")}
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "9.0"}, preamble=preamble)

    def modules(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return [name.partition(".")[0] for name in archive.namelist() if name.endswith(".so")]

    both = {"MAIN": "a.cu", "H": "1"}
    assert modules(wheel_of(project, both)[0]) == ["ext", "h"]
    (module,) = tmp_path.glob("build/lib*/h.*.so")
    stranger = shutil.copy(module, module.with_name(f"stranger{module.name[1:]}"))
    wheel, output = wheel_of(project, both | {"H": ""})
    assert (modules(wheel), "which an earlier build made" in output) == (["ext", "stranger"], True)
    assert f"warning[unchecked]: {stranger.name} would be shipped" in output
    stranger.unlink()

    write(tmp_path, {"h.cu": "#error broken"})
    wheel, output = wheel_of(project, both)
    assert "warning[not-shipped]: The code of h.cu is not shipped, since the optional extension h failed" in output
    assert "h.cu is missing" in failures(wheel)[0]
    assert "fatal: not-shipped" in wheel_of(project, both | STRICT, ok=False)[1]

    # By its date, the module with GPU code would pass for the one that is now asked for.
    wheel_of(project, both | {"H": ""})
    assert b"nv_fatbin" not in member(wheel_of(project, {"MAIN": "", "H": ""})[0], ".so")


def rewriting(directory, compiler, old, new):
    """A wrapper that builds for another GPU than it is asked to."""
    path = script(directory / "wrapper" / compiler.name, "")
    path.write_text(f'#!/bin/bash\nexec {compiler} "${{@//{old}/{new}}}"\n')
    return path


@pytest.mark.parametrize(
    ("release", "flags", "more"),
    [("13.0", [], "extra_compile_args=['-flto'], extra_link_args=['-flto']"), ("newest", ["--concat"], "")],
    ids=["host LTO", "concat"],
)
def test_nvccs_other_formats_pass_when_right_and_fail_when_wrong(tmp_path, release, flags, more):
    files = {"a.cu": kernel("a").replace("__global__", "static __global__")}
    settings = {"targets": "8.0;8.9", "kernels": {"a": {"sources": "a.cu", "flags": flags}}}
    environ = {"CUDA_HOME": toolchains.cuda_home(release), **STRICT}
    project = SetuptoolsProject(tmp_path / "p", extension("a.cu", more=more), files, settings, env=environ)
    wheel, _ = wheel_of(project)
    verify(wheel, "--require", "8.0;8.9", status=0)
    assert binaries.images(library_in(wheel, tmp_path)) == {"sm_80", "sm_89"}
    wrong = {"CUDACXX": rewriting(tmp_path, toolchains.nvcc(release), "_80", "_75")}
    assert "a.cu lacks sm_80, and holds sm_75" in wheel_of(project, wrong, ok=False)[1]


def test_clangs_new_driver_passes_when_right_and_fails_when_wrong(tmp_path):
    environ = toolchains.new_clang_for_hip() | STRICT
    settings = {"targets": "gfx90a", "kernels": {"a": {"sources": "*.hip", "flags": "--offload-new-driver -fgpu-rdc"}}}
    project = SetuptoolsProject(
        tmp_path / "p", extension(*RELOCATABLE_SOURCES), RELOCATABLE_SOURCES, settings, env=environ
    )
    wheel, _ = wheel_of(project)
    assert ".llvm.offloading" in run("readelf", "-SW", next(project.root.rglob("caller.hip.o"))).stdout
    verify(wheel, "--require", "gfx90a", status=0)
    assert binaries.amd_images_by_kernel(library_in(wheel, tmp_path), "caller") == {"caller": {"gfx90a"}}
    wrong = {"HIPCXX": rewriting(tmp_path, environ["HIPCXX"], "=gfx90a", "=gfx908")}
    assert "caller.hip lacks gfx90a, and holds gfx908" in wheel_of(project, wrong, ok=False)[1]


def test_hip_with_host_lto_passes_when_right_and_fails_when_wrong(tmp_path):
    environ = toolchains.new_clang_for_hip() | STRICT
    environ |= {"CXX": environ["HIPCXX"]}
    more = "extra_compile_args=['-flto'], extra_link_args=['-flto', '-fuse-ld=lld']"
    files = {"a.hip": HEADER + kernel("a")}
    project = SetuptoolsProject(
        tmp_path / "p", extension("a.hip", more=more), files, {"targets": "gfx90a"}, env=environ
    )
    verify(wheel_of(project)[0], "--require", "gfx90a", status=0)
    assert next(project.root.rglob("a.hip.o")).read_bytes().startswith(b"BC")
    wrong = {"HIPCXX": rewriting(tmp_path, environ["HIPCXX"], "=gfx90a", "=gfx908")}
    assert "a.hip lacks gfx90a, and holds gfx908" in wheel_of(project, wrong, ok=False)[1]


def test_what_cannot_be_read_is_not_taken_for_fine(tmp_path):
    """A linker script stands in for an object in a format that archbuild has never seen."""
    launcher = script(
        tmp_path / "disguise",
        '"$@" || exit\nfor word; do [ "$last" = -o ] && out=$word; last=$word; done\n'
        'mv "$out" "$out.real" && echo "INPUT($PWD/$out.real)" >"$out"',
    )
    files = {"a.cu": kernel("a")}
    project = SetuptoolsProject(tmp_path / "p", extension("a.cu"), files, {"targets": "8.0"})
    wheel, output = wheel_of(project, {"ARCHBUILD_LAUNCHER": launcher})
    assert "warning[unchecked]: The code of a.cu could not be checked" in output
    assert "note: The build could not check the code of a.cu" in verify(wheel, status=0)
    assert failures(wheel, "--require", "A100")[0].endswith("[unchecked]")


def test_files_with_no_kernel_and_ptx_alone_build_strictly(tmp_path):
    files = {"a.cu": kernel("a"), "b.cu": kernel("b"), "host.cu": "int host() { return 1; }"}
    project = SetuptoolsProject(tmp_path, extension(*files), files, {"targets": "compute_80"})
    assert "[hollow-kernel]" not in wheel_of(project, STRICT)[1]


def test_two_builds_at_once(tmp_path):
    project = SetuptoolsProject(tmp_path / "p", extension("a.cu"), {"a.cu": kernel("a")}, {})
    hold = script(
        tmp_path / "hold", f'touch {tmp_path}/held\nuntil [ -e {tmp_path}/go ]; do sleep 0.05; done\nexec "$@"'
    )

    def start(targets, **variables):
        environ = {name: str(value) for name, value in (os.environ | project.env | variables).items()}
        code = f"from setuptools import build_meta; build_meta.build_wheel('{tmp_path / targets}')"
        options = {"cwd": project.root, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
        return subprocess.Popen([sys.executable, "-c", code], env=environ | {"ARCHBUILD_TARGETS": targets}, **options)

    first = start("80", ARCHBUILD_LAUNCHER=hold)
    try:
        while not (tmp_path / "held").exists():
            assert first.poll() is None
            time.sleep(0.05)
        second = start("90")
        assert any("waiting for another build" in line for line in second.stderr)
    finally:
        (tmp_path / "go").touch()
    for build, number in ((first, "80"), (second, "90")):
        errors = build.communicate()[1]
        assert build.returncode == 0, errors
        (wheel,) = (tmp_path / number).glob("*.whl")
        assert binaries.images(library_in(wheel, tmp_path / number)) == {f"sm_{number}"}
        assert json.loads(member(wheel, "archbuild.json"))["sources"]["a.cu"]["images"] == [f"sm_{number}"]


def test_an_sdist_builds_strictly_for_the_other_vendor(tmp_path):
    toolchains.program("hipcc")
    files = {
        "cuda/a.cu": kernel("a"),
        "cuda/hopper.cu": kernel("hopper"),
        "hip/a.hip": '#include "amd.h"\n' + kernel("a"),
        "hip/amd.h": HEADER,
        "scratch/notes.cu": "",
    }
    preamble = "import os\nsources = ['hip/a.hip'] if os.environ.get('ARCHBUILD_PLATFORM') else ['cuda/a.cu']"
    settings = {"targets": "8.0;gfx90a", "kernels": {"hopper": {"sources": "cuda/hopper.cu", "needs": "wgmma"}}}
    arguments = "ext_modules=[Extension('ext', sources)]"
    project = SetuptoolsProject(tmp_path / "p", arguments, files, settings, preamble=preamble, env={})
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=project.root)
    assert "scratch" not in run("tar", "-xvf", next(tmp_path.glob("*.tar.gz")), cwd=tmp_path).output
    wheel, _ = build_wheel(tmp_path / "demo-0.0.0", "setuptools.build_meta", {"ARCHBUILD_PLATFORM": "hip", **STRICT})
    assert binaries.amd_images_by_kernel(library_in(wheel, tmp_path), "a") == {"a": {"gfx90a"}}


def test_a_setup_py_that_compiles_by_itself(tmp_path):
    preamble = """
import os, subprocess
from setuptools.command.build_py import build_py
class ByHand(build_py):
    def run(self):
        self.mkpath(self.build_lib)
        subprocess.check_call(f"{os.environ['START']} -c a.cu -o {self.build_lib}/a.o", shell=True)
"""
    arguments = "packages=[''], cmdclass={'build_py': ByHand}"
    project = SetuptoolsProject(tmp_path, arguments, {"a.cu": kernel("a")}, {"targets": "9.0"}, preamble=preamble)
    nvcc = toolchains.nvcc("13.0")
    assert "fatal: unmanaged-project" in wheel_of(project, STRICT | {"START": nvcc}, ok=False)[1]
    wheel_of(project, STRICT | {"START": f"{sys.executable} -m archbuild compile {nvcc}"})


def test_under_torch_with_no_table(tmp_path):
    environ = {
        "PYTHONPATH": toolchains.torch(),
        "CUDA_HOME": toolchains.cuda_home("13.0"),
        "TORCH_CUDA_ARCH_LIST": "7.5;8.0",
    }
    files = {
        "a.cu": guarded_kernel("a", "__CUDA_ARCH__ >= 800") + "void hopper();\nvoid call() { hopper(); }",
        "hopper.cu": "// needs: wgmma\nvoid hopper() {}",
    }
    preamble = "from torch.utils.cpp_extension import CUDAExtension\nfrom archbuild.hooks.torch import BuildExtension"
    arguments = "ext_modules=[CUDAExtension('ext', ['a.cu', 'hopper.cu'])], cmdclass={'build_ext': BuildExtension}"
    project = SetuptoolsProject(tmp_path, arguments, files, {}, preamble=preamble, env=environ)
    (tmp_path / "pyproject.toml").unlink()
    output = project.build(ok=False)
    assert ("warning[hollow-kernel]: a.cu" in output, "error[dropped-but-called]" in output) == (True, True)
    assert (tmp_path / "build/archbuild.lock").exists()


@pytest.mark.slow
def test_causal_conv1d_builds_strictly(tmp_path):
    """Its own setup.py is replaced, as a maintainer would, since it has architecture flags."""
    run("tar", "-xf", toolchains.causal_conv1d_sdist(), cwd=tmp_path)
    (root,) = tmp_path.iterdir()
    sources = [str(path.relative_to(root)) for path in root.glob("csrc/*.c*")]
    flags = [f"-U__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS")]
    preamble = "from torch.utils.cpp_extension import CUDAExtension\nfrom archbuild.hooks.torch import BuildExtension"
    arguments = f"ext_modules=[CUDAExtension('ext', {sources}, extra_compile_args={{'nvcc': {flags}}})]"
    arguments += ", cmdclass={'build_ext': BuildExtension}"
    environ = {"PYTHONPATH": toolchains.torch(), "CUDA_HOME": toolchains.torch() / "nvidia/cu13", **STRICT}
    project = SetuptoolsProject(root, arguments, {}, {"targets": "7.5;9.0"}, preamble=preamble, env=environ)
    wheel, output = wheel_of(project)
    assert "hollow" not in output + verify(wheel, "--require", "T4;H100", status=0)


PLAIN = "__global__ void plain(int *p) { *p = 1; }\nvoid launch_%s(int *p) { plain<<<1, 1>>>(p); }\n"
TILE = """#include <cuda_tile.h>
__tile_global__ void tiled(int *p) { *p = 2; }
void tile(int *p) { tiled<<<1, 1>>>(p); }
"""


def test_tile_kernels_have_a_fatbin_of_their_own(tmp_path):
    options = {"cxx": [], "nvcc": ["-std=c++20", "--enable-tile"]}
    arguments = f"ext_modules=[Extension('ext', ['a.cu', 'b.cu'], extra_compile_args={options})]"
    files = {"a.cu": "static " + PLAIN % "a", "b.cu": TILE + "static " + PLAIN % "b"}
    env = {"CUDA_HOME": toolchains.cuda_home("newest"), "PATH": f"{os.environ['PATH']}:{toolchains.tile_compiler()}"}
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "7.5;9.0+PTX"}, env=env | STRICT)
    # nvcc silently makes no Tile code for 7.5.
    assert re.search(r"b\.cu lacks sm_75\.(?s:.*)needs: sm_80", project.build(ok=False))

    write(tmp_path, {"b.cu": "// needs: sm_80\n" + files["b.cu"]})
    wheel = project.wheel()
    listing = binaries.cuobjdump(library_in(wheel, tmp_path / "unpacked"))
    assert listing.count("Fatbin tile ir code") == 2
    archbuild("verify", wheel)
    assert "hollow" not in archbuild("inspect", wheel).stdout.lower()
    assert "tile_90" in archbuild("size", wheel).stdout
    archbuild("diff", "--same-code", wheel, wheel)
