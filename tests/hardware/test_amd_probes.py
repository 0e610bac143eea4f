"""The AMD data against the code that clang 23 generates, in both directions."""

import os
import re
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest
from support import toolchains
from support.probes import accepted_among

from archbuild.binaries.assembly import function_bodies, without_comments
from archbuild.binaries.mangling import plain_name
from archbuild.compilers.listings import mnemonics
from archbuild.hardware.facts import tomllib
from archbuild.hardware.features import BUILTIN_FEATURES
from archbuild.hardware.images import AMD_MODES, SPIRV, AmdImage

PROBES = tomllib.loads(Path(__file__).with_name("amd_probes.toml").read_text())
AMD_GPU_TARGETS = sorted(set(AMD_MODES) - {SPIRV, "gfx1250-strict"})
"""No released clang has gfx1250-strict."""
TYPES = {"f": "float", "h": "_Float16", "g": "__fp16", "b": "__bf16", "i": "int", "s": "short"}
PREAMBLE = "".join(
    f"typedef {name} {letter}{size} __attribute__((ext_vector_type({size})));\n"
    for letter, name in TYPES.items()
    for size in (2, 4, 8, 16, 32)
)
PREAMBLE += "#define in(T) (*(volatile T *)p)\n#define out(x) (*(decltype(x) *)p = x)\n"
STATEMENTS = sorted({probe for probes in PROBES.values() for probe in probes if isinstance(probe, str)})


def clang(*options, source=""):
    command = [toolchains.newest_clang(), "-nogpulib", *options]
    return subprocess.run(
        command, input=source, capture_output=True, text=True, env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    )


def generate(target, statements):
    lines = (f"__attribute__((global)) void k{n}(void *p) {{ {text} }}\n" for n, text in enumerate(statements))
    options = ("-x", "hip", "-nogpuinc", "--cuda-device-only", f"--offload-arch={target}", "-O1", "-ferror-limit=0")
    options += ("-fno-crash-diagnostics",)
    # clang stops after the first top-level declaration with an error. In one block, it names every refused kernel.
    source = f'{PREAMBLE}extern "C++" {{\n#line 1\n{"".join(lines)}}}\n'
    return clang(*options, "-S", "-o-", "-", source=source)


def refused(gpu_target, statements):
    result = generate(gpu_target, statements)
    if not result.returncode:
        return None
    by_line = re.findall(r"<stdin>:(\d+):\d+: error", result.stderr)
    # When code generation crashes, it names the kernel that it was at.
    by_kernel = re.findall(r"Running pass .* on function .@?_Z\d+k(\d+)Pv", result.stderr)
    return {statements[int(line) - 1] for line in by_line} | {statements[int(number)] for number in by_kernel}


@cache
def accepted(gpu_target):
    return accepted_among(STATEMENTS, partial(refused, gpu_target))


def compiles(name, gpu_target):
    return any(
        probe in accepted(gpu_target)
        if isinstance(probe, str)
        else compiles(probe["as"], gpu_target) and not compiles(probe.get("unless"), gpu_target)
        for probe in PROBES.get(name, ())
    )


def test_data_agrees_with_clang():
    for name, feature in BUILTIN_FEATURES.items():
        claimed = [gpu_target for gpu_target in AMD_GPU_TARGETS if feature.provided_by(AmdImage(gpu_target), None)]
        assert claimed == [gpu_target for gpu_target in AMD_GPU_TARGETS if compiles(name, gpu_target)], name
    assert {text for gpu_target in AMD_GPU_TARGETS for text in accepted(gpu_target)} == set(STATEMENTS), (
        "a probe is broken"
    )


def test_data_has_clangs_gpu_targets_from_gfx900_on():
    listing = clang("--target=amdgcn-amd-amdhsa", "--print-supported-cpus").stderr
    assert sorted(re.findall(r"(?m)^\s+(gfx[19]\S+)$", listing)) == AMD_GPU_TARGETS


@pytest.mark.parametrize("mode", ["sramecc", "xnack"])
def test_data_has_clangs_modes(mode):
    options = ("-###", "-x", "hip", "-nogpuinc", "-c", "/dev/null")
    taken = [
        name
        for name in AMD_GPU_TARGETS
        if "error" not in clang(*options, f"--offload-arch={name}:{mode}+").stderr.split('"')[0]
    ]
    assert taken == [name for name in AMD_GPU_TARGETS if mode in AMD_MODES[name]]


@pytest.mark.parametrize("gpu_target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"])
def test_each_feature_is_known_by_the_code_of_its_probes(gpu_target):
    text = without_comments(generate(gpu_target, accepted(gpu_target)).stdout, "hip")
    kernels = {plain_name(symbol): mnemonics(body) for symbol, body in function_bodies(text, "hip").items()}
    for number, statement in enumerate(accepted(gpu_target)):
        for name in (name for name in BUILTIN_FEATURES if statement in PROBES.get(name, ())):
            used = BUILTIN_FEATURES[name].used_in(kernels[f"k{number}"], "hip")
            assert used is (None if name == "wave32" else True), (name, kernels[f"k{number}"])


def test_shared_memory_is_clangs_limit():
    statement = "__attribute__((shared)) static char s[1 << 20]; s[in(int)] = 1; out(in(char) + s[in(short)]);"
    for name in filter(lambda name: AmdImage(name).gpu, AMD_GPU_TARGETS):
        limit = re.search(r"exceeds limit \((\d+)\)", generate(name, [statement]).stderr)
        assert int(limit[1]) == AmdImage(name).gpu.shared_memory * 1024, name
