"""`diff`, on libraries that differ in one known way."""

import json
import re

import pytest
from support import binaries, toolchains
from support.foreign import scaling
from support.projects import archbuild, run, write

PRIVATE = """#include <cassert>
__constant__ float table[2] = {1, FIRST};
namespace { __global__ void hidden(double *v) { assert(v); *v *= SECOND + table[threadIdx.x]; } }
template <int N> __global__ void sized(float *v, int n) {
  float a[N];
  for (int i = 0; i < N; i++) a[i] = v[i];
  for (int i = 0; i < n; i++) a[v[i] > 0 ? i % N : 0] += v[i];
  *v = a[n];
}
__global__ void with_stack(float *v, int n);
void launch(double *v) { hidden<<<1, 1>>>(v); sized<8><<<1, 1>>>(0, 0); }
"""


def private(first="2", second="1.2345"):
    return PRIVATE.replace("FIRST", first).replace("SECOND", second)


def changes(old, new, *options):
    """The exit status, and for the first GPU of each row, what became of its kernels."""
    result = archbuild("diff", old, new, "--json", *options, ok=None)
    found = {row["gpus"][0]: {each["kind"] for each in row["changes"]} for row in json.loads(result.stdout)["gpus"]}
    return result.returncode, {gpu: kinds for gpu, kinds in found.items() if kinds}


@pytest.mark.parametrize(
    ("old", "new", "status", "expected"),
    [
        (("1", "sm_80 sm_90"), ("1", "sm_80"), 1, {"9.0": {"lost"}}),
        (("1", "sm_80"), ("1", "sm_80 sm_90"), 0, {"9.0": {"gained"}}),
        (("1", "sm_80 sm_90"), ("1", "sm_80 compute_80"), 1, {"9.0": {"now-jit"}, "10.0": {"gained"}}),
        (("1", "sm_80 compute_80"), ("1", "sm_80"), 1, {"9.0": {"lost"}}),
        (("1", "sm_80 sm_90"), ("__CUDA_ARCH__ >= 900", "sm_80 sm_90"), 1, {"8.0": {"now-hollow"}}),
        (("__CUDA_ARCH__ >= 900", "sm_80 sm_90"), ("1", "sm_90a"), 0, {}),
    ],
)
def test_what_each_gpu_loses(libraries, tmp_path, old, new, status, expected):
    paths = [
        libraries.link(tmp_path / f"{side}.so", (scaling("general", condition), images))
        for side, (condition, images) in enumerate((old, new))
    ]
    assert changes(*paths) == (status, expected)
    assert changes(*paths, "--same-code")[0] == bool(expected)


def test_files_namespaces_and_kernels_may_be_renamed(libraries, tmp_path):
    images = "sm_80 compute_80"
    libraries.link(tmp_path / "old/_C.cpython-311-x86_64-linux-gnu.so", (private(), images), name="before.cu")
    libraries.link(tmp_path / "old/other.so", (scaling("general"), "sm_80"))
    libraries.link(tmp_path / "new/core.so", (private(), images), name="afterwards.cu")
    libraries.link(tmp_path / "new/other.so", (scaling("older"), "sm_80"))
    assert changes(tmp_path / "old", tmp_path / "new", "--same-code") == (0, {})


@pytest.mark.parametrize(("edit", "kind"), [({"first": "3"}, "data-changed"), ({"second": "1.2346"}, "changed")])
def test_a_constant_outside_the_instructions(libraries, tmp_path, edit, kind):
    old = libraries.link(tmp_path / "old.so", (private(), "sm_80 compute_80"), name="before.cu")
    new = libraries.link(tmp_path / "new.so", (private(**edit), "sm_80 compute_80"), name="before.cu")
    assert changes(old, new) == (0, {"8.0": {kind}, "9.0": {kind}})
    assert changes(old, new, "--same-code")[0] == 1


def test_a_further_copy_of_a_template_counts_only_if_it_differs(libraries, tmp_path):
    def user(name, value):
        template = f"template <int> __global__ void fill(int *v) {{ *v = {value}; }}\n"
        return f"{template}void {name}() {{ fill<1><<<1, 1>>>(0); }}\n", "sm_80"

    old = libraries.link(tmp_path / "old.so", user("a", 1))
    same = libraries.link(tmp_path / "same.so", user("a", 1), user("b", 1))
    other = libraries.link(tmp_path / "other.so", user("a", 1), user("b", 2))
    assert [changes(*pair, "--same-code")[0] for pair in ((old, same), (same, old), (old, other))] == [0, 0, 1]


def test_registers_and_stack_are_cuobjdumps(libraries, tmp_path):
    source = private().replace("a[N]", "a[N * SIZE]").replace("i < N;", "i < N * SIZE;").replace("sized<8>", "sized<1>")
    paths = [libraries.link(tmp_path / f"{size}.so", (source.replace("SIZE", size), "sm_80")) for size in ("2", "200")]
    (change,) = json.loads(archbuild("diff", *paths, "--json").stdout)["gpus"][0]["changes"]
    for side, path in zip(("old", "new"), paths, strict=True):
        usage = re.search(r"sized\S+\s+REG:(\d+) STACK:(\d+)", binaries.cuobjdump(path, "-res-usage"))
        assert (change[side]["registers"], change[side]["stack"]) == (int(usage[1]), int(usage[2]))
    assert "More local memory, as for spills, in 1 kernel: sized from" in archbuild("diff", *paths).stdout


def test_amd_code(tmp_path):
    def bundle(name, value, targets):
        kernel = f"namespace {{ __attribute__((global)) void k(int *v) {{ *v = {value}; }} }}\nauto keep = k;\n"
        write(tmp_path, {f"{name}.hip": f'extern "C" int hipLaunchKernel(...);\n{kernel}'})
        options = ("-nogpuinc", "-nogpulib", "-O2", "--cuda-device-only", f"--offload-arch={targets}")
        run(toolchains.program("clang++-22"), *options, "-c", f"{name}.hip", "-o", f"{name}.co", cwd=tmp_path)
        return tmp_path / f"{name}.co"

    old = bundle("old", 1, "gfx90a,gfx1100")
    assert changes(old, bundle("same", 1, "gfx90a,gfx1100"), "--same-code") == (0, {})
    assert changes(old, bundle("new", 2, "gfx90a:xnack+")) == (
        1,
        {"gfx1100": {"lost"}, "gfx90a:xnack+": {"changed"}, "gfx90a:xnack-": {"lost"}},
    )


def test_code_that_is_not_read_is_not_called_the_same(libraries, tmp_path):
    for side in ("old", "new"):
        libraries.link(tmp_path / side / "m.so", (scaling("general"), "sm_80"))
        write(tmp_path / side, {"k.ptx": side})
    assert [changes(tmp_path / "old", tmp_path / "new", *each)[0] for each in ([], ["--same-code"])] == [0, 1]


def test_code_for_the_gpus_of_another_cpu_alone_is_compared(libraries, tmp_path):
    """12.1 comes only with an Arm CPU."""
    old, new = (libraries.link(tmp_path / f"{n}.so", (scaling("general", factor=n), "sm_121")) for n in "23")
    assert changes(old, new, "--same-code")[0] == 1
