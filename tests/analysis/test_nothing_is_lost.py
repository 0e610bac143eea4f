"""Whatever a file holds, `init`'s proposal keeps every kernel that works without it. cuobjdump is the judge."""

import json
import os
import re
from functools import cache

from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from support import toolchains
from support.projects import archbuild, run, write

from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import CudaImage, pick

FILES = max(2, int(os.environ.get("ARCHBUILD_FUZZ_ROUNDS", "0")) // 100)
FP8 = 'short h; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(h) : "f"(float(*out))); *out = h;'
WGMMA = 'asm volatile("wgmma.fence.sync.aligned;"); *out = 1;'
REDUCE = "*out = __reduce_add_sync(~0u, *out);"
PLAIN = ("1", "*out = 1;")
BODIES = [
    PLAIN,
    ("1", REDUCE),
    ("__CUDA_ARCH__ >= 800", REDUCE),
    ("__CUDA_ARCH__ >= 890", FP8),
    ("__CUDA_ARCH__ >= 860", "*out = 1;"),
    ("__CUDA_ARCH__ < 900", "*out = 1;"),
    ("__CUDA_ARCH__ == 800", "*out = 1;"),
    ("__CUDA_ARCH_FEAT_SM90_ALL", WGMMA),
]
KERNELS = st.tuples(st.sampled_from(BODIES), st.sampled_from(["", "__trap();"]))
TARGETS = st.lists(
    st.sampled_from(["7.5", "8.0", "A10", "8.9", "9.0+PTX", "9.0a", "compute_80"]), min_size=1, max_size=3
)


def source_of(kernels):
    """They are instantiations of one template, which a reader that goes by names would take for one kernel."""
    text = "template <int N> __global__ void k(int *out) {\n"
    for number, ((condition, body), otherwise) in enumerate(kernels):
        text += f"if constexpr (N == {number}) {{\n#if {condition}\n{body}\n#else\n{otherwise}\n#endif\n}}\n"
    return text + "}\n" + "".join(f"template __global__ void k<{number}>(int *);\n" for number in range(len(kernels)))


@settings(max_examples=FILES, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(KERNELS, min_size=1, max_size=3), TARGETS)
@example([(PLAIN, ""), (("__CUDA_ARCH__ >= 890", FP8), "__trap();")], ["8.0", "9.0+PTX"])
@example([(("__CUDA_ARCH__ < 900", "*out = 1;"), "")], ["compute_80", "9.0+PTX"])
def test_no_proposal_loses_a_kernel_on_any_gpu(tmp_path_factory, kernels, targets):
    root = write(tmp_path_factory.mktemp("project"), {"pyproject.toml": "[project]\n", "k.cu": source_of(kernels)})
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    listed = ("--targets", ";".join(targets))

    def planned():
        plan = json.loads(archbuild("plan", "--json", *listed, cwd=root, env=environ).stdout)
        names = [name.partition("_") for name in plan["sources"]["k.cu"]["images"]]
        return [CudaImage(int(name.rstrip("af")), name.lstrip("0123456789"), kind != "sm") for kind, _, name in names]

    @cache
    def working_in(image):
        """The kernels that store something. PTX is judged by the SASS of its own architecture."""
        if not image:
            return set()
        command = [toolchains.nvcc("13.0"), f"-arch={image.machine_code}", "-cubin", "k.cu"]
        if run(*command, cwd=root, ok=None).returncode:
            return set()
        path = f"{toolchains.nvdisasm().parent}{os.pathsep}{os.environ['PATH']}"
        sass = run(toolchains.cuobjdump(), "-sass", "k.cubin", cwd=root, env={"PATH": path}).stdout
        return {body.split()[0] for body in re.split("Function : ", sass)[1:] if "STG" in body}

    before = planned()
    proposal = archbuild("init", "--write", *listed, cwd=root, env=environ).stdout
    after = planned()
    for gpu in known_gpus("cuda"):
        assert working_in(pick(before, gpu)) <= working_in(pick(after, gpu)), f"{gpu}\n{proposal}"
    assert [image for image in after if not working_in(image)] == [], proposal
    assert [image for image in before if image.jit and working_in(image) and image not in after] == [], proposal
