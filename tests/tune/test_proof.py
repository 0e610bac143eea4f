"""`tune` shares a front end only where real compiles show that nothing changes."""

import json

from support import toolchains
from support.projects import archbuild, guarded_kernel, kernel, run, script, write
from support.tuning import TunedProject, compiles_in, front_ends, instructions
from support.wrapper import front_ends_used

ASKING = "int version() { cudaFuncAttributes a; cudaFuncGetAttributes(&a, %s); return a.ptxVersion; }"
HAZARDS = {
    "other_ptx.cu": (guarded_kernel("other", "__CUDA_ARCH__ >= 860"), "PTX differs for every architecture"),
    "arch_value.cu": (
        guarded_kernel("value", "__CUDA_ARCH__").replace("= 1;", "= __CUDA_ARCH__;"),
        "PTX differs for every architecture",
    ),
    "list.cu": (kernel("list") + "int all[] = {__CUDA_ARCH_LIST__};", "list.cu reads __CUDA_ARCH_LIST__"),
    # Only a compile shows these two, since no file of the project has the macro's name.
    "host.cu": (kernel("host") + "int listed[] = {LIST};", "host code depends on the list"),
    "device.cu": (
        kernel("device").replace("*out = 1;", "int all[] = {LIST}; *out = sizeof all;"),
        "GPU code depends on the list",
    ),
    "asks.cu": (
        kernel("asks") + ASKING % "asks",
        "which architecture a kernel was compiled for",
    ),
    "asked_about.cu": (kernel("asked_about"), "dispatch.cpp may ask for the ptxVersion of asked_about"),
    "relocatable.cu": (kernel("relocatable"), "is relocatable"),
}


def test_nothing_is_shared_where_anything_would_differ(tmp_path):
    files = {name: text for name, (text, _) in HAZARDS.items()}
    files["dispatch.cpp"] = ASKING % "asked_about"
    groups = {"r": {"sources": "relocatable.cu", "flags": ["-rdc=true"]}}
    project = TunedProject(tmp_path, "8.0;8.6", files, kernels=groups)
    result = project.run("tune", "--write", "-DLIST=__CUDA_ARCH_LIST__")
    for name, (_, reason) in HAZARDS.items():
        (line,) = (line for line in result.stdout.splitlines() if line.startswith(f"{name}: nothing is shared"))
        assert reason in line
        assert f"] {name}: nothing is shared" in result.stderr
    assert project.shared() == ({}, "")


def test_thrusts_headers_are_no_obstacle_but_its_types_in_a_symbol_are(tmp_path):
    start = "#include <thrust/detail/seq.h>\n#include <thrust/complex.h>\n"
    start += "int g();\nstatic int set_before_main = g();\n"
    files = {
        "within.cu": start + kernel("a"),
        "crossing.cu": start + kernel("b") + "void f(thrust::complex<float> *) {}",
    }
    project = TunedProject(tmp_path, "8.0;8.6", files, release="12.8")
    assert "the symbol of f holds a Thrust or CUB type" in project.run("tune", "--write").stdout
    assert project.shared()[0] == {"within.cu": {"sm_86": "compute_80"}}


def test_torchs_headers_are_no_obstacle(tmp_path):
    """One of them asks whether __CUDA_ARCH_LIST__ is defined, which it is with any list."""
    source = "#include <ATen/core/Tensor.h>\n" + kernel("k") + "void f(at::Tensor t) { launch_k(t.data_ptr<int>()); }"
    project = TunedProject(tmp_path, "8.0;8.6", {"k.cu": source}, flags=["-std=c++20"])
    said = project.run("tune", "--write", "-I", toolchains.torch() / "torch/include").stdout
    assert project.shared()[0] == {"k.cu": {"sm_86": "compute_80"}}, said


def test_volta_never_takes_the_ptx_of_pascal(tmp_path):
    """The instructions would be the same, but the GPU would keep a warp's threads in step, as Pascal did."""
    project = TunedProject(tmp_path, "6.1;7.0;7.5", {"k.cu": kernel("k")}, release="12.4")
    project.run("tune", "--write")
    assert project.shared()[0] == {"k.cu": {"sm_75": "compute_70"}}


def test_shared_front_ends_make_the_same_sass(tmp_path):
    release = "newest"
    private = "namespace { __global__ void hidden(int *p) { p[1] = 2; } }\nvoid go(int *p) { hidden<<<1, 1>>>(p); }\n"
    private += "int start();\nstatic int set_before_main = start();\n"
    source = guarded_kernel("k", "__CUDA_ARCH__ >= 800") + private
    project = TunedProject(tmp_path, "7.5;8.0;8.6;8.9+PTX;9.0a", {"k.cu": source}, release=release)
    project.run("tune", "--write")
    # `flags` cannot see what its caller adds, so it shares nothing.
    ordinary = project.run("flags", "k.cu", "--lines").stdout
    assert front_ends(ordinary)["sm_86"] == 86
    nvcc = toolchains.nvcc(release)
    run(nvcc, *ordinary.split(), "-c", "k.cu", "-o", "ordinary.o", cwd=tmp_path)
    log = project.run("compile", nvcc, "-c", "k.cu", "-o", "tuned.o", env={"ARCHBUILD_LOG": "debug"}).stderr
    assert front_ends_used(log) == front_ends(ordinary) | {"sm_86": 80}
    assert instructions(tmp_path / "tuned.o") == instructions(tmp_path / "ordinary.o")
    assert instructions(tmp_path / "tuned.o")["sm_86"]


def test_only_what_is_stale_is_compiled_and_check_proves_it_again(tmp_path):
    project = TunedProject(
        tmp_path, "8.0;8.6", {"a.cu": kernel("a"), "b.cu": guarded_kernel("b", "__CUDA_ARCH__ > 800")}
    )
    assert "no archbuild-tuning.json" in project.run("tune", "--check", ok=False).stderr
    first = project.run("tune", "-v")
    assert "sm_86 from compute_80" in first.stdout
    # Sharing is proved by ptxas alone, from the first compile's PTX.
    assert sorted(" -cubin " in command for command in compiles_in(first.stderr)) == [False, False, True]
    assert not (tmp_path / "archbuild-tuning.json").exists()
    assert compiles_in(project.run("tune", "--write", "-v").stderr) == []
    assert "sm_86 from compute_80" in project.run("plan").stdout

    written = (tmp_path / "archbuild-tuning.json").read_text()
    assert str(tmp_path) not in written
    assert "Tuned 0 files, and kept 2 records" in project.run("tune", "--write").stdout
    assert (tmp_path / "archbuild-tuning.json").read_text() == written
    assert len(compiles_in(project.run("tune", "--check", "-v").stderr)) == 2

    records = json.loads(written)
    records["sources"]["b.cu"][0]["same-code"] = ["sm_80 sm_86"]
    write(tmp_path, {"archbuild-tuning.json": json.dumps(records)})
    (tmp_path / "a.cu").unlink()
    refuted = project.run("tune", "--check", ok=False)
    assert refuted.returncode == 1
    assert "a.cu is stale" in refuted.stdout
    assert "b.cu is wrong, since its PTX for sm_86 is not that of compute_80" in refuted.stdout


def test_the_longest_file_starts_first_and_the_report_goes_by_name(tmp_path):
    files = {"a.cu": kernel("a"), "b.cu": '#include "b.h"\n' + kernel("b"), "b.h": "void f();\n" * 1000}
    finished = TunedProject(tmp_path, "8.0;8.6", files).run("tune", env={"MAX_JOBS": "1"})
    assert finished.stderr.index("b.cu") < finished.stderr.index("a.cu")
    assert finished.stdout.index("a.cu") < finished.stdout.index("b.cu")


def test_a_file_that_does_not_compile_loses_the_others_nothing(tmp_path):
    project = TunedProject(tmp_path, "8.0;8.6", {"a.cu": kernel("a"), "bad.cu": '#include "missing.h"'})
    result = project.run("tune", "--write", ok=False)
    assert result.returncode == 2
    assert "bad.cu did not compile" in result.stderr
    assert "missing.h" in result.stderr
    assert list(project.shared()[0]) == ["a.cu"]


def test_a_compiler_that_cannot_share_says_so(tmp_path):
    write(tmp_path, {"k.hip": kernel("k")})
    arguments = ("--platform", "hip", "--targets", "gfx90a;gfx942")
    result = archbuild("tune", "--write", *arguments, cwd=tmp_path, env=toolchains.new_clang_for_hip())
    assert "cannot share runs of cicc" in result.stdout
    assert not (tmp_path / "archbuild-tuning.json").exists()


def test_sass_is_compared_too(tmp_path):
    """A mock for an assembler that heeds the PTX's own target: it optimises less from the PTX of 8.0."""
    home = toolchains.cuda_home("13.0")
    copy = tmp_path / "cuda"
    for path in [*(home / "bin").iterdir(), home / "nvvm", home / "include", home / "lib"]:
        (copy / path.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
        if path.name != "ptxas":
            (copy / path.relative_to(home)).symlink_to(path)
    heeding = 'case "$*" in *sm_8[69]*/k.compute_80.ptx*) set -- -O0 "$@";; esac'
    script(copy / "bin/ptxas", f'{heeding}\nexec "{home}/bin/ptxas" "$@"')
    project = TunedProject(tmp_path / "project", "8.0;8.6;8.9", {"k.cu": kernel("k")})
    project.env = {"CUDA_HOME": copy}
    project.run("tune", "--write")
    assert project.shared()[0] == {"k.cu": {"sm_89": "compute_86"}}
