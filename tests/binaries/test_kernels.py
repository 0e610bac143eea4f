"""`inspect --kernels`: which kernels are hollow, and which only look it."""

import json
import random

import pytest
from support import binaries, toolchains
from support.disassembly import as_listed, by_nvdisasm
from support.projects import archbuild, run, write

from archbuild.binaries.files import Reader
from archbuild.binaries.kernels import lost_kernels
from archbuild.binaries.mangling import kernel_label
from archbuild.compilers.listings import read_listing
from archbuild.hardware.images import CudaImage

# NEW is true for the second of two images.
COMMON = """
__device__ __noinline__ void put(float *v) { *v = 1; }
__device__ __noinline__ void put_if_new(float *v) {
#if NEW
  *v = 2;
#else
  asm volatile("");
#endif
}
__device__ void (*volatile table[2])(float *) = {put, put_if_new};
__global__ void only_calls(float *v) { put(v); }
__global__ void only_asserts(float *v) { assert(*v > 0); }
__global__ void through_a_pointer(float *v, int i) { table[i](v); }
__global__ void empty() {}
__global__ void hollow_callee(float *v) { put_if_new(v); }
#if NEW
#define OR_ELSE(work, instead) work
#else
#define OR_ELSE(work, instead) instead
#endif
__global__ void hollow_empty(float *v) { OR_ELSE(*v = 1, ); }
__global__ void hollow_asserts(float *v) { OR_ELSE(*v = 1, assert(false)); }
__global__ void hollow_traps_and_stores(float *v) { float x = *v; OR_ELSE(MULTIPLY(x), BREAK); *v = x; }
__global__ void hollow_breaks_in_a_loop(float *v, int n) {
  v[0] = 1;
  for (int i = 1; i < n; i++) { OR_ELSE(v[i] *= 2, BREAK); v[i + n] = 3; }
}
__global__ void hollow_traps_in_a_loop(float *v, int n) {
  float x = 0;
  _Pragma("unroll 16") for (int i = 0; i < n; i++) { x += v[i]; OR_ELSE(MULTIPLY(x), TRAP); }
  *v = x;
}
__global__ void checks_an_argument(float *v, int n) {
  float x = *v;
  OR_ELSE(MULTIPLY(x), if (n % 4) TRAP; x *= x);
  *v = x;
}
__global__ void falls_back(float *v) { float x = *v; assert(x > 0); OR_ELSE(MULTIPLY(x), x *= x); *v = x; }
"""
CUDA = f"""
#include <cassert>
#include <cstdio>
#define NEW (__CUDA_ARCH__ >= 800)
#include <cooperative_groups.h>
#define TRAP __trap()
#define BREAK __brkpt()
#define MULTIPLY(x) asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32" \\
  " {{%0,%0,%0,%0}},{{%1,%1}},{{%1}},{{%0,%0,%0,%0}};" : "+f"(x) : "r"(threadIdx.x))
{COMMON}
__global__ void hollow_only_prints(float *v) {{ printf("%f", *v); }}
__global__ void hollow_prints_and_asserts(float *v) {{ OR_ELSE(, printf("unsupported"); assert(false)); *v = 1; }}
__global__ void syncs_the_grid(float *v) {{
  float x = *v;
  OR_ELSE(MULTIPLY(x), cooperative_groups::this_grid().sync());
  *v = x + 1;
}}
__global__ void hollow_prints(float *v) {{ OR_ELSE(*v = 1, printf("unsupported")); }}
"""
HIP = f"""
#include <hip/hip_runtime.h>
#ifdef __gfx90a__
#define NEW 1
#endif
#define TRAP __builtin_trap()
#define BREAK __builtin_debugtrap()
typedef float four __attribute__((vector_size(16)));
#define MULTIPLY(x) x = __builtin_amdgcn_mfma_f32_16x16x4f32(x, x, four{{}}, 0, 0, 0)[0]
{COMMON}
"""
TWO_IMAGES = ("-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=[sm_80,compute_80]")


def inspect(path, *options, **named):
    (file,) = json.loads(archbuild("inspect", "--json", "--kernels", path, *options, **named).stdout)["files"]
    return file


def hollow_in(file, image):
    kernels = [kernel for fatbin in file["units"] for kernel in fatbin["kernels"]]
    return {kernel["name"] for kernel in kernels if kernel["images"][image]["hollow"]}


def expected(source):
    return {word.partition("(")[0] for word in source.split() if word.startswith("hollow_")}


@pytest.mark.parametrize(
    ("release", "options"),
    [
        ("12.4", ["-fatbin", "-Xfatbin=-compress-all"]),
        ("12.9", ["-shared", "-rdc=true", "-Xcompiler=-fPIC"]),
        ("newest", ["-fatbin", "--concat"]),
    ],
)
def test_sass(tmp_path, release, options):
    write(tmp_path, {"k.cu": CUDA})
    run(toolchains.nvcc(release), *TWO_IMAGES, *options, "k.cu", "-o", "k", cwd=tmp_path)
    # No toolkit is within reach.
    file = inspect(tmp_path / "k", "--gpu", "T4", env={"PATH": ""})
    assert (hollow_in(file, "sm_75"), hollow_in(file, "sm_80")) == (expected(CUDA), {"hollow_only_prints"})
    counts = {image["image"]: (image["kernels"], image["hollow"]) for image in file["units"][0]["images"]}
    assert (counts["sm_75"], counts["sm_80"]) == ((16, 9), (16, 1))
    assert file["gpus"]["7.5"] == {"exact": 1, "compatible": 0, "jit": 0, "none": 0, "hollow": 0}
    assert "HMMA" in binaries.sass(tmp_path / "k", "sm_80")

    said = archbuild("inspect", tmp_path / "k", "--kernels", "--gpu", "T4;A100;H100").stdout
    rows = [line.split() for line in said.splitlines() if line.startswith("hollow_traps_and_stores")]
    in_ptx = [] if "-rdc=true" in options else [("compute_80", "mma")]
    assert [(row[1], row[-1]) for row in rows] == [("sm_75", "hollow"), ("sm_80", "HMMA"), *in_ptx]


def test_ptx_and_assembly_give_the_verdicts_of_machine_code(tmp_path):
    write(tmp_path, {"k.cu": CUDA, "k.hip": HIP})
    run(
        toolchains.nvcc("13.0"),
        "-gencode=arch=compute_75,code=compute_75",
        "-gencode=arch=compute_80,code=compute_80",
        "-fatbin",
        "k.cu",
        cwd=tmp_path,
    )
    file = inspect(tmp_path / "k.fatbin")
    assert (hollow_in(file, "compute_75"), hollow_in(file, "compute_80")) == (expected(CUDA), {"hollow_only_prints"})

    environ = toolchains.new_clang_for_hip()
    clang = (environ["HIPCXX"], "--rocm-path=/usr", *environ["HIPFLAGS"].split(), "-O2", "--cuda-device-only", "-S")
    old, new = (
        read_listing(
            run(*clang, f"--offload-arch={name}", "k.hip", "-o-", cwd=tmp_path, env=environ).stdout, "hip"
        ).kernels
        for name in ("gfx1030", "gfx90a")
    )
    assert (set(map(kernel_label, lost_kernels(old, new))), lost_kernels(new, old)) == (expected(HIP), set())


def test_amd_code(tmp_path):
    environ = toolchains.new_clang_for_hip()
    clang = (environ["HIPCXX"], "--rocm-path=/usr", *environ["HIPFLAGS"].split(), "-O2", "--offload-compress")
    write(tmp_path, {"k.hip": HIP})
    run(*clang, "--offload-arch=gfx90a,gfx1030,gfx1201", "-c", "k.hip", cwd=tmp_path, env=environ)
    file = inspect(tmp_path / "k.o")
    assert [hollow_in(file, name) for name in ("gfx1030", "gfx1201", "gfx90a")] == [expected(HIP)] * 2 + [set()]
    assert "v_mfma_f32_16x16x4f32" in archbuild("inspect", tmp_path / "k.o", "--kernels").stdout

    # An old disassembler knows only some GPU targets.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/llvm-objdump").symlink_to(toolchains.program("llvm-objdump-15"))
    said = archbuild("inspect", tmp_path / "k.o", "--kernels", env={"PATH": tmp_path / "bin"}).stdout
    assert "not known whether kernels are hollow in gfx1201, since no llvm-objdump" in said


def test_a_file_is_hollow_though_it_has_a_kernel_that_is_always_empty(tmp_path):
    source = (
        "__global__ void always_empty() {}\n__global__ void k(int *v) {\n#if __CUDA_ARCH__ >= 800\n*v = 1;\n#endif\n}"
    )
    write(tmp_path, {"k.cu": source})
    options = ("-gencode=arch=compute_61,code=sm_61", *TWO_IMAGES)
    run(toolchains.nvcc("12.4"), *options, "-fatbin", "k.cu", cwd=tmp_path)
    said = archbuild("inspect", tmp_path / "k.fatbin", "--kernels", "--gpu", "7.5;8.0;6.1").stdout
    assert "No: 7.5 has code of its own in 1 fatbin, but its kernels are hollow in 1 fatbin." in said
    assert "Yes: 8.0" in said
    assert "hollow in sm_61, since archbuild does not know that architecture's instructions" in said


@pytest.mark.parametrize(
    ("symbol", "label"),
    [
        (
            "_ZN7cutlass6KernelINS_4gemm6kernel14GemmWithAbsMaxINS1_11threadblockEEEEEvv",
            "cutlass::Kernel<GemmWithAbsMax>",
        ),
        ("_Z5scaleI6__halfEvPT_", "scale<__half>"),
        ("_Z5scaleILi4EfEvPT0_", "scale"),
        ("__nv_static_23__2b3a5d1c_4_k_cu__Z2gov__Z5scalePf", "scale"),
        ("plain", "plain"),
    ],
)
def test_labels(symbol, label):
    assert kernel_label(symbol) == label


def test_torchs_rowwise_gemm():
    library = toolchains.torch() / "torch/lib/libtorch_cuda.so"
    (binary,) = Reader(wants_code=lambda fatbin: "sm_89" in fatbin.image_names).read(library)
    (fatbin,) = (fatbin for fatbin in binary.fatbins if fatbin.code.judged)
    assert (fatbin.code.is_hollow(CudaImage(86)), fatbin.code.is_hollow(CudaImage(89))) == (True, False)
    assert {"QMMA"} in [kernel.tensor_instructions for kernel in fatbin.code.judged[CudaImage(89)].values()]


@pytest.mark.slow
def test_all_of_torch(tmp_path):
    library = toolchains.torch() / "torch/lib/libtorch_cuda.so"
    (binary,) = Reader(wants_names=lambda fatbins: fatbins, wants_code=lambda fatbin: True).read(library)

    def hollow_fatbins(prefixes, number):
        fatbins = [fatbin for fatbin in binary.fatbins if fatbin.source.startswith(prefixes) and fatbin.code.symbols]
        return sum(fatbin.code.is_hollow(CudaImage(number)) for fatbin in fatbins), len(fatbins)

    assert (hollow_fatbins("flash_fwd_hdim", 75), hollow_fatbins("flash_fwd_hdim", 80)) == ((24, 24), (0, 24))
    assert hollow_fatbins(("f4f4bf16", "mx8mx8bf16"), 120) == (44, 54)

    # cuobjdump numbers the cubins in the order in which they lie.
    cubins = [(fatbin, entry) for fatbin in binary.fatbins for entry in fatbin.entries]
    sample = {f"libtorch_cuda.{n + 1}.sm_": cubins[n] for n in random.Random(0).sample(range(len(cubins)), 50)}
    binaries.cuobjdump(library, "-xelf", ",".join(sample), cwd=tmp_path)
    for start, (fatbin, entry) in sample.items():
        (path,) = tmp_path.glob(f"{start}*")
        assert as_listed(fatbin.code.judged[entry.image]) == by_nvdisasm(toolchains.nvdisasm(), path), path.name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "hollow", "real"),
    [
        ("58_ada_fp8_gemm/ada_fp8_gemm.cu", "86", "89"),
        ("54_hopper_fp8_warp_specialized_gemm/54_hopper_fp8_warp_specialized_gemm.cu", "90", "90a"),
    ],
)
def test_cutlass(tmp_path, name, hollow, real):
    source, includes = toolchains.cutlass()
    example = source / "examples" / name
    images = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in (hollow, real)]
    options = (*includes, f"-I{example.parent}", "--expt-relaxed-constexpr", "--threads=0", "-fatbin")
    run(toolchains.nvcc("13.0"), *images, *options, example, "-o", "k.fatbin", cwd=tmp_path)
    file = inspect(tmp_path / "k.fatbin")
    (label,) = hollow_in(file, f"sm_{hollow}")
    assert (label.startswith("cutlass::"), "Gemm" in label, hollow_in(file, f"sm_{real}")) == (True, True, set())
