"""The data against real ptxas releases, in both directions."""

import re
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest
from support import toolchains
from support.probes import accepted_among
from support.projects import run

from archbuild.compilers.failures import feature_behind
from archbuild.compilers.listings import read_listing
from archbuild.hardware.facts import Release, tomllib
from archbuild.hardware.features import BUILTIN_FEATURES, gpus_with
from archbuild.hardware.images import CudaImage, own_images
from archbuild.hardware.releases import cuda_architectures

PROBES = tomllib.loads(Path(__file__).with_name("cuda_probes.toml").read_text())
WRITTEN = [probe if isinstance(probe, str) else probe.get("ptx", "") for each in PROBES.values() for probe in each]
TEXTS = list(dict.fromkeys(["", *WRITTEN]))
KERNEL = """
.visible .entry {name}(.param .u64 data) .maxntid 128, 1, 1 {{
  .reg .pred p0; .reg .b16 h0; .reg .b32 r<6>; .reg .b64 d0; .reg .f32 f<4>;
  ld.param.u64 d0, [data];
  ld.global.v4.b32 {{r0,r1,r2,r3}}, [d0]; ld.global.v2.b32 {{r4,r5}}, [d0+16];
  ld.global.v4.f32 {{f0,f1,f2,f3}}, [d0+32];
  setp.ne.u32 p0, r2, 0;
  {probe}
  st.global.b32 [d0], r0; st.global.v4.f32 [d0+32], {{f0,f1,f2,f3}};
  ret;
}}
"""


class Ptxas:
    def __init__(self, name, directory):
        self.program, self.directory = toolchains.ptxas(name), directory
        self.release = Release.parse(re.search(r"release (\d+\.\d+)", run(self.program, "--version").output)[1])
        self.architectures = set(re.findall(r"'sm_(\d+[af]?)'", run(self.program, "--help").output))
        refusal = self._assemble("99.9", "80", "").stderr
        self.isa = re.search(r"current version is '([\d.]+)'", refusal)[1]
        self._accepted = cache(lambda architecture: accepted_among(TEXTS, partial(self._refused, architecture)))

    def assembles(self, architecture, probe):
        return probe in self._accepted(architecture)

    def _assemble(self, isa, architecture, *probes):
        """Each probe gets a kernel, on a line of its own."""
        kernels = [KERNEL.format(probe=probe, name=f"probe{n}").replace("\n", " ") for n, probe in enumerate(probes)]
        source = self.directory / "probe.ptx"
        source.write_text("\n".join([f".version {isa}", f".target sm_{architecture}", ".address_size 64", *kernels]))
        command = [self.program, f"-arch=sm_{architecture}", source, "-o", self.directory / "probe.cubin"]
        return subprocess.run(command, capture_output=True, text=True)

    def _refused(self, architecture, probes):
        result = self._assemble(self.isa, architecture, *probes)
        lines = map(int, re.findall(r"probe\.ptx, line (\d+); (?:error|fatal)", result.stderr))
        return {probes[line - 4] for line in lines if line >= 4} if result.returncode else None

    def provides(self, architecture, probe):
        if isinstance(probe, str):
            return self.assembles(architecture, probe)
        if "as" in probe:
            return any(self.provides(architecture, other) for other in PROBES[probe["as"]])
        return architecture == probe["only"] and self.assembles(architecture, probe["ptx"])


def test_every_nvidia_feature_has_a_probe():
    assert set(PROBES) == {name for name, feature in BUILTIN_FEATURES.items() if gpus_with(feature, "cuda")}


@pytest.mark.parametrize("name", toolchains.PTXAS_RELEASES)
def test_data_agrees_with_ptxas(name, tmp_path):
    ptxas = Ptxas(name, tmp_path)
    assert ptxas.architectures == cuda_architectures(ptxas.release)
    disagreements = []
    for architecture in sorted(ptxas.architectures):
        assert ptxas.assembles(architecture, "")
        image = CudaImage(int(architecture.rstrip("af")), architecture.lstrip("0123456789"))
        for feature, probes in PROBES.items():
            assembles = any(ptxas.provides(architecture, probe) for probe in probes)
            if assembles != BUILTIN_FEATURES[feature].provided_by(image, ptxas.release):
                disagreements.append(f"{feature} {'assembles' if assembles else 'fails'} for {image}")
    assert not disagreements


def test_each_feature_is_known_by_its_probes_and_by_ptxass_refusal(tmp_path):
    ptxas = Ptxas("13.0", tmp_path)
    for name, probes in PROBES.items():
        for probe in (probe for probe in probes if isinstance(probe, str)):
            seen = read_listing(KERNEL.format(name="probe", probe=probe), "cuda").instructions
            assert BUILTIN_FEATURES[name].used_in(seen, "cuda") is (None if name == "wave32" else True), name
            if refusal := ptxas._assemble(ptxas.isa, "75", probe).stderr:
                advised = feature_behind(refusal, "cuda", CudaImage(75))
                lowest = next(
                    i for gpu in gpus_with(advised, "cuda") for i in own_images(gpu) if advised.provided_by(i, None)
                )
                assert ptxas.assembles(str(lowest).removeprefix("sm_"), probe), (name, advised.name)
    nothing = read_listing(KERNEL.format(name="probe", probe=""), "cuda").instructions
    assert not any(feature.used_in(nothing, "cuda") for feature in BUILTIN_FEATURES.values())
