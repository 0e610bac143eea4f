"""The sources to build: a quick generated set, and CUTLASS's examples beside the same ordinary kernels."""

from dataclasses import dataclass

from support import toolchains

TARGETS = "7.5;8.0;8.6;9.0;10.0;12.0"
BASE = ("75", "80", "86", "90", "100", "120")
ONE_LIST = ("75", "80", "86", "89", "90a", "100f", "120f")
"""The shortest list that, given to every file, makes each kernel work wherever archbuild does."""
BY_HAND = {
    "": BASE,
    "fp8_mma": ("89", "90", "100", "120"),
    "wgmma": ("90a",),
    "tcgen05": ("100f",),
    "warp_fp4_mma": ("120f",),
}

_ORDINARY = """
template <int N> __global__ void NAME(float *x) {
  float v = x[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 48; ++i) v = sinf(v * (N + i)) + x[threadIdx.x + i];
  x[threadIdx.x] = v;
}
template <int N> void launch_NAME(float *x) { NAME<N><<<1, 1>>>(x); if constexpr (N > 1) launch_NAME<N - 1>(x); }
void run_NAME(float *x) { launch_NAME<COUNT>(x); }
"""
_MMA = '"mma.sync.aligned.%s {%%0,%%0,%%0,%%0}, {%%1,%%1,%%1,%%1}, {%%1,%%1}, {%%0,%%0,%%0,%%0};"'
_TENSOR_CORES = {
    "fp8_mma": ("__CUDA_ARCH__ >= 890", _MMA % "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
    "wgmma": (
        "defined(__CUDA_ARCH_FEAT_SM90_ALL)",
        '"wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {%0,%0,%0,%0}, %2, %2, 1, 1, 1;"',
    ),
    "tcgen05": (
        "__CUDA_ARCH_FAMILY_SPECIFIC__ == 1000",
        '"tcgen05.mma.cta_group::1.kind::f8f6f4 [%1], %2, %2, %1, 1;"',
    ),
    "warp_fp4_mma": ("__CUDA_ARCH_FAMILY_SPECIFIC__ == 1200", _MMA % "m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32"),
}
_EXAMPLES = {
    "fp8_mma": "58_ada_fp8_gemm/ada_fp8_gemm.cu",
    "wgmma": "54_hopper_fp8_warp_specialized_gemm/54_hopper_fp8_warp_specialized_gemm.cu",
    "tcgen05": "70_blackwell_gemm/70_blackwell_fp8_gemm.cu",
    "warp_fp4_mma": "79_blackwell_geforce_gemm/79a_blackwell_geforce_nvfp4_bf16_gemm.cu",
}


@dataclass(frozen=True)
class Corpus:
    """The sources of one benchmark project."""

    name: str
    special: dict[str, str]
    """A source for each feature."""
    ordinary: dict[str, str]
    dominant: str
    options: tuple[str, ...] = ()

    @property
    def is_real(self) -> bool:
        return self.name != "generated"

    @property
    def files(self) -> dict[str, tuple[str, str]]:
        """Each file's need and text."""
        special = {f"{need}.cu": (need, f"// needs: {need}\n{text}") for need, text in self.special.items()}
        return special | {name: ("", text) for name, text in self.ordinary.items()}


def _kernels(name: str, count: int) -> str:
    return _ORDINARY.replace("NAME", name).replace("COUNT", str(count))


def _ordinary() -> dict[str, str]:
    return {f"plain{number}.cu": _kernels(f"plain{number}", 1) for number in range(4)}


def generated() -> Corpus:
    special = {
        need: _kernels(need, 2).replace(
            "  x[threadIdx.x] = v;",
            f'#if {condition}\n  asm volatile({code} : "+f"(v) : "r"(int(x[0])), "l"(long(x[1])));\n#endif\n'
            "  x[threadIdx.x] = v;",
        )
        for need, (condition, code) in _TENSOR_CORES.items()
    }
    return Corpus("generated", special, _ordinary(), _kernels("heavy", 10))


def cutlass() -> Corpus:
    source, includes = toolchains.cutlass()
    special = {
        need: f'#define main main_{need}\n#include "{source / "examples" / name}"\n' for need, name in _EXAMPLES.items()
    }
    return Corpus("CUTLASS", special, _ordinary(), special["fp8_mma"], (*includes, "--expt-relaxed-constexpr"))
