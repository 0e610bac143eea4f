"""Gives a verdict on each installed package that has GPU code, by the rules of `verify`."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from typing import NamedTuple

from packaging.utils import canonicalize_name

from archbuild.audit import coverage, requirements
from archbuild.audit.findings import Finding, grouped
from archbuild.audit.packages import modules_of_editable, read_installed
from archbuild.audit.queries import GpuQuery
from archbuild.binaries.contents import Binary
from archbuild.binaries.files import Reader
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import vendor_of
from archbuild.hardware.images import in_order
from archbuild.outputs.reports import Block, Grid, Heading, first_of
from archbuild.wording import series

_LOADABLE = re.compile(r"\.(?:so(?:\.[\d.]+)?|pyd|dll|cubin|fatbin|hsaco|co|kpack)$")
"""An environment has a hundred thousand files, which are too many to open."""
_MOST_REASONS = 2


class PackageVerdict(NamedTuple):
    """One distribution on one GPU."""

    name: str
    version: str
    gpu: GpuQuery
    answer: str
    """One of `coverage.ANSWERS`."""
    reasons: Sequence[str] = ()
    fix: str = ""


def judge_environment(queries: Sequence[GpuQuery], reader: Reader) -> list[PackageVerdict]:
    """The worst come first."""
    verdicts = []
    for distribution in _importable():
        name, version = distribution.name, distribution.version or ""
        try:
            package = read_installed([distribution], modules_of_editable(distribution), reader, _LOADABLE.search)
        except ArchbuildError as error:
            reason = str(error).partition("\n")[0]
            verdicts += [
                PackageVerdict(name, version, each, "Not known", [reason], "Install it again.") for each in queries
            ]
            continue
        binaries = [each for each in (package.binaries if package else ()) if _has_kernels(each)]
        verdicts += [PackageVerdict(name, version, query, *_judge(query, binaries)) for query in queries if binaries]
    return sorted(verdicts, key=lambda each: (coverage.ANSWERS.index(each.answer), each.name.casefold()))


def _importable() -> Iterator[Distribution]:
    """Of several of one name, Python finds the first on its path."""
    seen = set()
    for distribution in distributions():
        name = distribution.metadata["Name"] if "Name" in (distribution.metadata or ()) else ""
        if name and canonicalize_name(name) not in seen:
            seen.add(canonicalize_name(name))
            yield distribution


def _has_kernels(binary: Binary) -> bool:
    is_unread = binary.skipped and binary.skipped.platform
    return bool(is_unread) or any(fatbin.may_have_kernels for fatbin in binary.counted_fatbins)


def _judge(query: GpuQuery, binaries: Sequence[Binary]) -> tuple[str, list[str], str]:
    fatbins = [fatbin for binary in binaries for fatbin in binary.counted_fatbins if fatbin.may_have_kernels]
    findings = list(requirements.require_something(query, binaries, fatbins))
    for binary in binaries:
        findings += requirements.require(
            query, binary, binaries, list(filter(query.is_meant_for, binary.counted_fatbins))
        )
    failures = [finding for finding in findings if finding.fails]
    codes: set[str] = {finding.code for finding in failures}
    unread = [each for each in binaries if each.skipped and each.skipped.platform == query.gpu.platform]
    if unread and codes <= {"gpu-not-served"}:
        return "Not known", [f"{each.path} has {each.skipped.reason}." for each in unread if each.skipped], ""
    reasons = [
        group.message() for group in grouped(each for each in findings if each.fails or each.code == "condition")
    ]
    if "gpu-not-served" in codes:
        images = in_order({image for fatbin in fatbins for image in fatbin.images})
        reasons = [f"Its code is for {series(images, limit=10)}."]
    if not failures:
        return "Yes", reasons, ""
    if codes == {"jit-only"}:
        return "By JIT", reasons, f"Its first launch may take minutes. {_other_build(query, binaries)}"
    is_total = codes & {"gpu-not-served", "wrong-cpu"} or _is_every_binary(failures, binaries, query)
    return "No" if is_total else "In part", reasons, _fix(query, binaries, codes)


def _is_every_binary(failures: Sequence[Finding], binaries: Sequence[Binary], query: GpuQuery) -> bool:
    """Whether the driver can load none of those that have code for the GPU."""
    too_new = {finding.binary for finding in failures if finding.code == "driver-too-old"}
    return all(each.path in too_new for each in binaries if any(map(query.pick, each.counted_fatbins)))


def _fix(query: GpuQuery, binaries: Sequence[Binary], codes: set[str]) -> str:
    platforms = sorted({platform for binary in binaries for platform in binary.platforms})
    if platforms and query.gpu.platform not in platforms:
        vendors = series(f"{vendor_of(platform)}'s" for platform in platforms)
        return f"Its code is for {vendors} GPUs. Install its build for {vendor_of(query.gpu.platform)}'s."
    if "wrong-cpu" in codes:
        return f"Install its build for {query.cpu}."
    if "driver-too-old" in codes:
        return (
            f"Update the driver, or install a build of it for CUDA {query.driver and query.driver.release} or earlier."
        )
    if codes == {"hollow-kernel"}:
        return "That is a fault unless the package avoids those kernels on this GPU. If it does not, tell its authors."
    return _other_build(query, binaries)


def _other_build(query: GpuQuery, binaries: Sequence[Binary]) -> str:
    gpu = query.gpu
    first = gpu.first_cuda.get("")
    releases = f"{first} to {gpu.last_cuda}" if gpu.last_cuda else f"{first} or later"
    install = f"Install a build that lists {gpu}" + (f", which takes CUDA {releases}" if first else "")
    if all(map(requirements.is_vendored, binaries)):
        return f"{install}. These libraries come with the package that depends on them."
    variables = f"TORCH_CUDA_ARCH_LIST={gpu} or CUDAARCHS={gpu.number}"
    return (
        f"{install}. Or build from source, with {variables if gpu.platform == 'cuda' else f'PYTORCH_ROCM_ARCH={gpu}'}."
    )


def describe(verdicts: Sequence[PackageVerdict], queries: Sequence[GpuQuery], *, in_full: bool) -> Iterator[Block]:
    if not verdicts:
        yield "No package of this Python holds CUDA or HIP kernels. Run archbuild with the Python that fails."
        return
    answers: dict[tuple[str, str], dict[GpuQuery, str]] = {}
    for each in verdicts:
        answers.setdefault((each.name, each.version), {})[each.gpu] = each.answer
    rows = [[*package, *(by_gpu[query] for query in queries)] for package, by_gpu in answers.items()]
    yield from Grid(["Package", "Version", *map(str, queries)], rows).shortened(None if in_full else coverage.MOST_ROWS)
    alike: dict[tuple[GpuQuery, str, str], list[PackageVerdict]] = {}
    for each in verdicts:
        if each.reasons:
            alike.setdefault((each.gpu, each.answer, each.fix), []).append(each)
    for (gpu, answer, fix), same in alike.items():
        yield Heading(f"{answer}, on {gpu}")
        most = None if in_full else _MOST_REASONS
        reasons = [f"{each.name}: {text}" for each in same for text in first_of(each.reasons, most)]
        yield from first_of(reasons, None if in_full else coverage.MOST_NAMED)
        yield from filter(None, [fix])
    if all(each.answer == "Yes" for each in verdicts):
        yield "No package lacks an image. If a launch fails, look at code that is built at run time, as by torch's JIT."
