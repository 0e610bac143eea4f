"""The table of opcodes against nvdisasm, for every architecture from 7.0 on."""

import re
import runpy
from pathlib import Path

import pytest
from support import toolchains
from support.disassembly import as_listed, by_nvdisasm, control_flow
from support.projects import REPOSITORY, run

from archbuild.binaries import cubin
from archbuild.binaries.device_elf import DeviceElf
from archbuild.compilers.listings import read_listing
from archbuild.hardware.facts import tomllib
from archbuild.hardware.features import BUILTIN_FEATURES
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import CudaImage
from archbuild.hardware.opcodes import TABLE

PROBES = tomllib.loads(Path(__file__).with_name("cuda_probes.toml").read_text())
GPUS = [gpu for gpu in known_gpus("cuda") if gpu.number >= 70]
KERNEL = """
.visible .entry {name}(.param .u64 data) .maxntid 128, 1, 1 {{
  .reg .pred p0; .reg .b16 h0; .reg .b32 r<6>; .reg .b64 d<2>; .reg .f32 f<4>; .reg .b128 q;
  ld.param.u64 d1, [data]; ld.global.b64 d0, [d1];
  ld.global.v4.b32 {{r0,r1,r2,r3}}, [d1+16]; ld.global.v2.b32 {{r4,r5}}, [d1+8];
  ld.global.v4.f32 {{f0,f1,f2,f3}}, [d1+32];
  setp.ne.u32 p0, r2, 0;
  {body}
  ret;
}}
"""
KEEP_IN_SHARED = "st.shared.b32 [r5], r0; st.shared.v4.f32 [r4], {f0,f1,f2,f3};"
# Each way to write global memory, with the first architecture that has it.
STORES = {
    "st.global.b32 [d0], r0;": 70,
    "st.global.b32 [d1], r0;": 70,
    "st.b32 [d0], r0;": 70,
    "st.release.sys.global.b32 [d0], r0;": 70,
    "red.global.add.f32 [d0], f0;": 70,
    "red.add.u32 [d0], r0;": 70,
    f"atom.global.add.u32 r0, [d0], r1; {KEEP_IN_SHARED}": 70,
    f"atom.global.cas.b32 r0, [d0], r1, r2; {KEEP_IN_SHARED}": 70,
    f"atom.exch.b32 r0, [d0], r1; {KEEP_IN_SHARED}": 70,
    f"atom.cas.b32 r0, [d0], r1, r2; {KEEP_IN_SHARED}": 70,
    f"atom.global.add.f32 f0, [d0], f1; {KEEP_IN_SHARED}": 70,
    "sust.b.1d.b32.trap [d0, {r1}], {r0};": 70,
    "sured.b.add.1d.u32.trap [d0, {r1}], r0;": 70,
    "wmma.store.d.sync.aligned.row.m16n16k16.global.f16 [d0], {r0,r1,r2,r3};": 70,
    "cp.async.bulk.global.shared::cta.bulk_group [d0], [r0], 16;": 90,
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [d0], [r0], 16;": 90,
    "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [d0, {r1}], [r0];": 90,
    "cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [d0, {r1}], [r0];": 90,
    "multimem.st.relaxed.sys.global.b32 [d0], r0;": 90,
    "multimem.red.relaxed.sys.global.add.u32 [d0], r0;": 90,
    "st.global.v8.b32 [d0], {r0,r1,r2,r3,r4,r5,r0,r1};": 100,
    "st.async.release.gpu.global.b32 [d0], r0;": 100,
    "red.async.release.gpu.global.add.u32 [d0], r0;": 100,
}
NOT_MULTIPLYING = ("wmma", "tensormap_fp4", "packed_int8")
OTHERS = {"shared": KEEP_IN_SHARED, "shared_atomic": "red.shared.add.u32 [r0], r1;", "traps": "@p0 trap;"}
OTHERS["branches"] = f"""
  @p0 ret; ld.param.u32 r3, [data];
  again: div.rn.f32 f0, f0, f1; setp.lt.f32 p0, f0, f2; @p0 bra skip; brkpt;
  skip: {"bar.sync 0; " * 300} bar.warp.sync r1;
  sub.u32 r3, r3, 1; setp.ne.u32 p0, r3, 0; @p0 bra.uni again; {KEEP_IN_SHARED}
"""


def tools_for(gpu):
    """CUDA 13 has dropped Volta."""
    if gpu.last_cuda:
        return toolchains.ptxas("12.4"), toolchains.nvdisasm(old=True)
    return toolchains.ptxas("newest"), toolchains.nvdisasm()


def tensor_probes(image):
    for name, feature in BUILTIN_FEATURES.items():
        if name.endswith(("mma", "_fp4", "_int8")) and name not in NOT_MULTIPLYING and feature.provided_by(image, None):
            probe = PROBES[name][0]
            if isinstance(probe, str):
                yield name, f"{probe} {KEEP_IN_SHARED}"


@pytest.mark.parametrize("gpu", GPUS, ids=str)
def test_real_code_is_read_as_nvdisasm_reads_it(tmp_path, gpu):
    ptxas, nvdisasm = tools_for(gpu)
    image = CudaImage(gpu.number, "a" if "a" in gpu.first_cuda else "")
    stores = {f"store{n}": body for n, (body, first) in enumerate(STORES.items()) if gpu.number >= first}
    tensor = dict(tensor_probes(image))
    (tmp_path / "k.ptx").write_text(".version 99.9\n.target sm_80\n")
    isa = re.search(r"current version is '([\d.]+)'", run(ptxas, "k.ptx", cwd=tmp_path, ok=False).output)[1]
    kernels = "".join(KERNEL.format(name=name, body=body) for name, body in (stores | tensor | OTHERS).items())
    (tmp_path / "k.ptx").write_text(f".version {isa}\n.target {image}\n.address_size 64\n{kernels}")
    run(ptxas, f"-arch={image}", "k.ptx", "-o", "k.cubin", cwd=tmp_path)

    elf = DeviceElf((tmp_path / "k.cubin").read_bytes())
    read = cubin.read_kernels(elf, gpu, elf.functions())
    assert cubin.image_of(elf) == image
    assert as_listed(read) == by_nvdisasm(nvdisasm, tmp_path / "k.cubin")
    # On 10.7, a function of the driver's writes to surfaces.
    assert [stores[name] for name in stores if not (read[name].stores or read[name].calls_unknown_code)] == []
    assert [name for name in OTHERS if read[name].stores] == []
    assert read["traps"].traps
    # The reader of PTX gives the same facts.
    from_ptx = read_listing((tmp_path / "k.ptx").read_text(), "cuda").kernels
    assert {name for name, kernel in from_ptx.items() if kernel.stores} - tensor.keys() == stores.keys()
    assert {name for name, kernel in from_ptx.items() if kernel.tensor_instructions} == tensor.keys()
    listing = run(nvdisasm, "--print-code", tmp_path / "k.cubin").stdout
    steps = cubin.read_functions(elf, elf.functions(), gpu)["branches"].steps()
    assert [(at, *step) for at, step in steps.items() if step.kind != "store"] == control_flow(listing, "branches")
    # The probe for FP16 has the oldest shape, which later GPUs emulate without their tensor cores.
    assert [name for name in tensor if not read[name].tensor_instructions and name != "fp16_mma"] == []
    assert any(kernel.tensor_instructions for kernel in read.values())


@pytest.mark.slow
def test_the_table_is_what_the_script_derives():
    script = runpy.run_path(str(REPOSITORY / "scripts/derive_opcodes.py"))
    assert script["render"]([toolchains.nvdisasm(), toolchains.nvdisasm(old=True)]) == TABLE.read_text()
