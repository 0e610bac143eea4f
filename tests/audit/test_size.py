"""`size`: its parts add up, and each saving that it predicts is made by building the wheel that way."""

import json

import pytest
from support import toolchains
from support.foreign import pack
from support.projects import archbuild, run, write

MANY = """
template <int N> __global__ void NAME(float *v) {
#if CONDITION
  for (int i = 0; i < N; i++) v[threadIdx.x * i] = __sinf(v[i * N]) * N;
#endif
}
template <int N> void all_NAME() { NAME<N><<<1, 1>>>(0); if constexpr (N > 1) all_NAME<N - 1>(); }
template void all_NAME<24>();
"""
ALWAYS = MANY.replace("NAME", "always").replace("CONDITION", "1")
GUARDED = MANY.replace("NAME", "guarded").replace("CONDITION", "__CUDA_ARCH__ >= 900")
LISTS = {ALWAYS: "sm_86 sm_89 sm_90 sm_90a sm_110", GUARDED: "sm_86 sm_90"}


def sizes(path):
    return json.loads(archbuild("size", path, "--json").stdout)


def savings(found):
    return {each["what"] if each["code"] == "target" else each["code"]: each["saving"] for each in found["remedies"]}


@pytest.fixture(scope="module")
def whole(libraries, tmp_path_factory):
    directory = tmp_path_factory.mktemp("size") / "demo"
    libraries.link(directory / "m.so", *LISTS.items())
    write(directory, {"data.txt": "text"})
    return pack(directory)


def test_the_parts_add_up(whole):
    found = sizes(whole)
    assert sum(found["parts"].values()) == found["bytes"] == whole.stat().st_size
    assert {sum(found[table].values()) for table in ("images", "sources", "kernels")} == {
        found["parts"]["Machine code"]
    }
    assert set(found["kernels"]) == {"always", "guarded"}
    assert sizes(whole.with_name("demo"))["bytes"] == whole.with_name("demo").joinpath("m.so").stat().st_size + 4


@pytest.mark.parametrize(
    ("remedy", "lists", "options"),
    [
        ("hollow", {GUARDED: "sm_90"}, ()),
        ("identical", {ALWAYS: "sm_86 sm_90 sm_110"}, ()),
        ("compress", {}, ("-Xfatbin=-compress-all", "--compress-mode=size")),
    ],
)
def test_a_saving_is_real(libraries, whole, tmp_path, remedy, lists, options):
    libraries.link(tmp_path / "demo/m.so", *(LISTS | lists).items(), options=options)
    write(tmp_path / "demo", {"data.txt": "text"})
    smaller = pack(tmp_path / "demo")
    assert savings(sizes(whole))[remedy] == pytest.approx(whole.stat().st_size - smaller.stat().st_size, rel=0.1)
    assert remedy not in savings(sizes(smaller))


def test_images_that_no_gpu_of_that_wheel_runs(whole):
    found = sizes(whole)
    assert savings(found)["other-cpu"] == savings(found)["Drop 11.0"] == found["images"]["sm_110"]
    (unused,) = (each for each in found["remedies"] if each["code"] == "never-picked")
    assert unused["what"].endswith(": sm_90 in 1 fatbin")


def test_a_target_of_a_compressed_bundle(tmp_path):
    """It saves far less than its share, since the others have most of its bytes too."""
    kernels = "".join(
        f"__attribute__((global)) void k{n}(float *v) {{ for (int i = 0; i < {n}; i++) v[i * i] *= v[i + {n}]; }}\n"
        for n in range(2, 40)
    )
    write(tmp_path, {"k.hip": f'extern "C" int hipLaunchKernel(...);\n{kernels}'})

    def bundle(name, targets):
        options = ("-nogpuinc", "-nogpulib", "-O2", "--cuda-device-only", "--offload-compress")
        run(
            toolchains.program("clang++-22"),
            *options,
            f"--offload-arch={targets}",
            "-c",
            "k.hip",
            "-o",
            name,
            cwd=tmp_path,
        )
        return (tmp_path / name).stat().st_size

    saved = bundle("all.co", "gfx90a,gfx1030,gfx1100") - bundle("fewer.co", "gfx90a,gfx1100")
    assert savings(sizes(tmp_path / "all.co"))["Drop gfx1030"] == pytest.approx(saved, rel=0.1)
