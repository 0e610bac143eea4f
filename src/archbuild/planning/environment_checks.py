"""Checks a plan against the build's environment: where the list came from, the toolkit's parts, and the local GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from archbuild.hardware.features import has, serves
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, coverage, in_order, pick
from archbuild.hardware.releases import COMPILER_WHEELS, driver_needed
from archbuild.model.build import Machine
from archbuild.model.diagnostic import Diagnostic, waived
from archbuild.model.project import Settings
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning.advice import torch_catch
from archbuild.planning.base import Base
from archbuild.planning.selection import excluded_gpus, is_asked_for
from archbuild.planning.shortfalls import Batch
from archbuild.wording import series, some_files


def check_origin(targets: TargetList, settings: Settings, base: Base, machine: Machine) -> Iterator[Diagnostic]:
    """A list that the project did not choose is worth a word, and a warning in a wheel that is built for release."""
    if targets.kind == "guess" or (targets.kind == "machine" and machine.cibuildwheel):
        yield Diagnostic(
            "targets-guessed",
            "warning" if machine.cibuildwheel else "note",
            f"No targets are set, so archbuild took {targets.origin}: {series(base.targets)}.",
            cost="That may cover other GPUs than the users of this build have.",
            fix="Set `targets` in [tool.archbuild], or ARCHBUILD_TARGETS.",
        )
    in_project = settings.targets
    in_table = {gpu for target in in_project.targets for gpu in target.listed} if in_project else set()
    lost = series(gpu.described for gpu in sorted(in_table - base.wanted) if gpu.platform == base.toolkit.platform)
    if targets.kind in ("variable", "other-tool") and in_project and in_project.has_entry_for(base.toolkit.platform):
        yield Diagnostic(
            "targets-overridden",
            "note",
            f"{targets.origin} is set, and overrides the `targets` of pyproject.toml.",
            cost=f"That leaves out {lost}." if lost else "",
            fix="Unset it to build for the project's own list.",
        )
    # Container images often set a variable such as TORCH_CUDA_ARCH_LIST, unknown to whoever uses them.
    if targets.kind == "other-tool" and machine.cibuildwheel and lost:
        yield Diagnostic(
            "target-dropped",
            "warning",
            f"{targets.origin} overrides pyproject.toml, and leaves out {lost}.",
            cost="The wheel will lack GPUs that the project lists.",
            fix=f"Unset {targets.origin}, or set ARCHBUILD_TARGETS if the shorter list is meant.",
        )


def check_toolkit(toolkit: Toolkit) -> Iterator[Diagnostic]:
    """pip readily installs the parts of a CUDA toolkit from different releases."""
    if toolkit.foreign_parts:
        parts = series(f"{part} from {release}" for part, release in toolkit.foreign_parts)
        yield Diagnostic(
            "mixed-toolkit",
            "warning",
            f"{toolkit.program} is from {toolkit}, but uses {parts}.",
            cost='Compiles can fail with "Unsupported .version", or build against the wrong runtime.',
            fix=f"Install one release whole; with pip, {COMPILER_WHEELS}=={toolkit.version}.*",
        )


def driver_fix(toolkit: Toolkit, machine: Machine, *, jit: bool) -> str | None:
    """What to do if the machine's driver cannot run the toolkit's SASS, or with `jit` its PTX. None if it can."""
    need = driver_needed(toolkit.release, jit=jit)
    supported = machine.driver_release
    if not supported or supported >= need.release:
        return None
    newer = f"driver {need.branch} or later" if need.branch else f"a driver for CUDA {need.release}"
    return f"Install {newer}, or build with CUDA {supported} or earlier.{torch_catch(supported, machine.torch_cuda)}"


def check_local_gpus(batches: Sequence[Batch], base: Base, machine: Machine) -> Iterator[Diagnostic]:
    """Warns a person who builds for their own machine that the result will not run on it."""
    if not machine.gpus:
        return
    kinds = {coverage(batch.images, gpu) for batch in batches for gpu in machine.gpus}
    # A CI runner has a GPU for the sake of tests, so its driver matters if the build has any code for that GPU.
    if machine.runs_the_result or (kinds - {"none"} and not machine.cibuildwheel):
        yield from _check_driver(machine, base.toolkit, jit="jit" in kinds)
    if not machine.runs_the_result:
        return
    # A wanted GPU that goes unserved has a diagnostic of its own.
    for gpu in sorted(set(machine.gpus) - base.wanted):
        yield from _check_unwanted_gpu(gpu, batches, base)
    for target_id in machine.target_ids:
        yield from _check_modes(target_id, base)


def _check_unwanted_gpu(gpu: Gpu, batches: Sequence[Batch], base: Base) -> Iterator[Diagnostic]:
    missed_by_allow: dict[frozenset[str], list[str]] = defaultdict(list)
    for batch in batches:
        recipe = batch.recipe
        if not recipe.enabled or recipe.targets or not has(gpu, recipe.needs) or gpu in excluded_gpus(recipe):
            continue
        # Where `only-if` leaves the files out, listing this GPU would bring them in only if it has those features.
        if not is_asked_for(recipe, base) and not has(gpu, recipe.only_if):
            continue
        # Where the list would have covered the GPU, it is `images` that leaves it out, and on purpose.
        if recipe.images and pick(base.images, gpu):
            continue
        if not serves(batch.images, gpu, recipe.needs, base.toolkit.version):
            missed_by_allow[recipe.allow & {"local-gpu-uncovered"}] += batch.files
    for allow, missed in missed_by_allow.items():
        found = Diagnostic(
            "local-gpu-uncovered",
            "warning",
            f"This machine's GPU, {gpu.described}, is not among the targets.",
            cost=f"The kernels of {some_files(dict.fromkeys(missed))} will not run here.",
            fix=f"Add {gpu} to the list, or set ARCHBUILD_TARGETS=native.",
        )
        yield from waived([found], allow)


def _check_modes(local: AmdImage, base: Base) -> Iterator[Diagnostic]:
    """Code that is tied to an AMD mode loads only on a GPU that runs in that mode."""
    built = [image for image in base.images if isinstance(image, AmdImage) and any(map(image.runs_on, local.members))]
    if built and not any(set(image.modes) <= set(local.modes) for image in built):
        yield Diagnostic(
            "local-gpu-uncovered",
            "warning",
            f"This machine's GPU runs as {local}, and the targets have only {series(in_order(built))} for it.",
            cost="The kernels will not load here in that mode.",
            fix=f"List {local.gpu_target} without modes, or add this one.",
        )


def _check_driver(machine: Machine, toolkit: Toolkit, *, jit: bool) -> Iterator[Diagnostic]:
    if fix := driver_fix(toolkit, machine, jit=jit):
        what = "JIT-compile PTX" if jit else "run code"
        yield Diagnostic(
            "driver-too-old",
            "warning",
            f"This machine's driver supports CUDA {machine.driver_release}, and cannot {what} from {toolkit}.",
            cost="The build will succeed, but its kernels will not launch here.",
            fix=fix,
        )
