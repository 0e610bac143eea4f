"""The data against real ptxas releases, in both directions."""

import re
import subprocess
from collections import defaultdict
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
from archbuild.hardware.images import CudaImage, in_order
from archbuild.hardware.releases import cuda_architectures

PROBES = tomllib.loads(Path(__file__).with_name("cuda_probes.toml").read_text())
WRITTEN = [probe if isinstance(probe, str) else probe.get("ptx", "") for each in PROBES.values() for probe in each]
TEXTS = list(dict.fromkeys(["", *WRITTEN]))
EXACT = list(PROBES)[list(PROBES).index("warp_sparse_fp4_mma") :]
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
        self.said = defaultdict(str)
        self._unparsed = set()
        self._accepted = cache(self._try_all)

    def _try_all(self, architecture):
        probes = [probe for probe in TEXTS if probe not in self._unparsed]
        return accepted_among(probes, partial(self._refused, architecture))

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
        errors = re.findall(r"probe\.ptx, line (\d+); (?:error|fatal)(.*)", result.stderr)
        errors = [(probes[int(line) - 4], text) for line, text in errors if int(line) >= 4]
        for probe, text in errors:
            self.said[architecture, probe] += f"{text}\n"
            # That does not depend on the architecture, and ends a run at the first such probe.
            if "Parsing error" in text:
                self._unparsed.add(probe)
        return {probe for probe, _ in errors} if result.returncode else None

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
    """To follow the advice, as often as a compile fails, must leave only images that accept the probe."""
    ptxas = Ptxas("newest", tmp_path)
    images = in_order(map(CudaImage.named, ptxas.architectures))
    for name, probes in PROBES.items():
        feature = BUILTIN_FEATURES[name]
        for probe in (probe for probe in probes if isinstance(probe, str)):
            seen = read_listing(KERNEL.format(name="probe", probe=probe), "cuda").instructions
            # An operand's value does not show in the mnemonic.
            assert feature.used_in(seen, "cuda") or ".elemtype" in probe or not feature.ptx_pattern, name
            accepting = [image for image in images if ptxas.assembles(image.architecture, probe)]
            if name in EXACT:
                assert accepting == [image for image in images if feature.provided_by(image, None)], probe
            left, advice = images, []
            while refusing := [image for image in left if image not in accepting]:
                advised = feature_behind(ptxas.said[refusing[0].architecture, probe], "cuda", refusing[0])
                assert advised, (probe, refusing[0])
                left = [image for image in left if advised.provided_by(image, None)]
                advice.append(advised.name)
                assert left, (probe, advice)
    nothing = read_listing(KERNEL.format(name="probe", probe=""), "cuda").instructions
    assert not any(feature.used_in(nothing, "cuda") for feature in BUILTIN_FEATURES.values())
