"""The GPUs that a user asks about."""

from collections.abc import Mapping
from dataclasses import dataclass

from archbuild.binaries.units import Unit
from archbuild.config.spellings import parse_list
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import AmdImage, Coverage, coverage
from archbuild.machine.gpus import local_gpus
from archbuild.model.target import Target


@dataclass(frozen=True)
class Question:
    gpu: Gpu
    modes: tuple[str, ...] = ()
    """An AMD GPU's modes, where they are known."""
    product: str = ""

    def coverage(self, unit: Unit) -> Coverage:
        opposite = {mode[:-1] + "+-"[mode.endswith("+")] for mode in self.modes}
        if not opposite:
            return unit.coverage(self.gpu)
        return coverage((i for i in unit.images if isinstance(i, AmdImage) and opposite.isdisjoint(i.modes)), self.gpu)

    @property
    def key(self) -> str:
        return ":".join((str(self.gpu), *self.modes))

    def __str__(self) -> str:
        return f"{self.product} ({self.key})" if self.product else self.key


def parse_questions(text: str, place: str, environ: Mapping[str, str]) -> list[Question]:
    questions: list[Question] = []
    for entry in parse_list(text, place):
        if isinstance(entry, Target):
            if not entry.listed or not all(gpu.known or gpu > known_gpus(gpu.platform)[-1] for gpu in entry.listed):
                raise ArchbuildError(
                    f"{place}: '{entry.text}' is no GPU that archbuild knows.\n`archbuild gpus` lists them."
                )
            modes = entry.sass.modes if isinstance(entry.sass, AmdImage) else ()
            questions += [Question(gpu, modes, "" if entry.reaches else entry.text) for gpu in entry.listed]
        elif entry != "native":
            raise ArchbuildError(f"{place}: '{entry}' depends on a compiler, and there is none here.\nName each GPU.")
        else:
            nvidia, amd = (local_gpus(platform, environ) for platform in PLATFORMS)
            if not nvidia.gpus and not amd.gpus:
                raise ArchbuildError(
                    f"{place}: 'native' means this machine's GPUs, and none is visible.\nName one instead."
                )
            questions += [*map(Question, nvidia.gpus), *(Question(i.members[0], i.modes) for i in amd.target_ids)]
    if not questions:
        raise ArchbuildError(f"{place} is empty.\nName a GPU, such as 8.9 or H100.")
    return list(dict.fromkeys(questions))
