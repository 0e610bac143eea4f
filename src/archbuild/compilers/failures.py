"""Explains a failed compile from its output: a cause in the machine, or an instruction or function that a GPU lacks."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from archbuild.files import location, relative
from archbuild.hardware.facts import NVIDIA, Platform, Release
from archbuild.hardware.features import BUILTIN_FEATURES, BuiltinFeature, Feature, narrowest_first
from archbuild.hardware.gpus import Gpu
from archbuild.hardware.images import AmdImage, CudaImage, Image
from archbuild.hardware.releases import SCCACHE_NEEDED
from archbuild.model.plan import Plan
from archbuild.model.project import GPU_SUFFIXES
from archbuild.wording import series

_HOST_TOO_NEW = re.compile(
    r"unsupported (?:GNU version! gcc versions later than (?P<newest_gcc>\d+)"
    r"|clang version! clang version must be less than (?P<refused_clang>\d+)"
    r"|Microsoft Visual Studio version)"
)
_HOST_MISSING = re.compile(
    r"Failed to preprocess host compiler properties|(?:cannot execute|trying to exec) .cc1plus|Cannot find compiler"
)
_CXX_HEADERS_MISSING = re.compile(r"'(?:cmath|cstdlib)' file not found|Could not find standard C\+\+ header")
_GLIBC_CLASH = re.compile(
    r"bits/mathcalls\.h\(\d+\): error: exception specification is incompatible"
    r"|bits/(?:floatn[\w-]*|math-vector)\.h\(\d+\): error|identifier \"_Float\d+x?\" is undefined"
)
_TORCH_REFUSES = re.compile(r"The detected CUDA version.{0,400}?(\d+)\.(\d+).{0,400}?(\d+)\.(\d+)")
_STATUS_WHEN_KILLED = (-9, 128 + 9)
"""As Python reports signal 9, and as a shell does."""
_OUT_OF_MEMORY = re.compile(
    r"(?m)^(?:.*(?:: |\d +))?Killed(?:$| {2}| signal terminated)|died due to signal 9|FAILED: \[code=137\]"
    r"|virtual memory exhausted|(?:cc1plus|ERROR|error|fatal) *: [Oo]ut of memory|instance of '(?:std::|St9)bad_alloc'"
)

_RELOCATION_OVERFLOW = re.compile(
    r"relocation truncated to fit|relocation (?:R_\w+ out of range|overflow)|PC32 overflow"
)

_MACHINE_FAILURE = re.compile(
    r"(?i)killed|signal|memory exhausted|out of memory|bad_alloc|no space|(?:cannot|not) (?:open|write)"
)
OUT_OF_MEMORY = (
    "A compiler was killed or ran out of memory. One GPU compile can take several gigabytes. "
    "Set MAX_JOBS to fewer jobs, take --threads out of nvcc's flags, or give the machine or container more memory."
)

_PTXAS_ERROR = re.compile(
    r"(?m)^ptxas (?P<path>.*?)(?:\.compute_(?P<by_nvcc>\w+)|-sm_(?P<by_clang>\w+)-\w+)?\.(?:ptx|s), "
    r"line \d+; error +: (?P<text>.*)$"
)
_UNKNOWN_TO_PTXAS = re.compile(r"(?:Unknown modifier|Not a name of any known instruction:) '(\S+)'")
_CLANG_ERROR = re.compile(
    r"(?m)^(?P<path>.+?):\d+:\d+: error: (?P<text>.*(?:needs target feature|not supported on this GPU).*)"
    r"(?P<quoted_source>(?:\n.*){0,6})"
)
_CLANG_SUMMARY = re.compile(r"(?m)^\d+ (?:warnings? and \d+ )?errors? generated when compiling for (\w[\w-]*)")

_MISSING_HEADER = re.compile(r"fatal error: .*(?:No such file or directory|file not found)")
_END_OF_ERRORS = re.compile(r'errors? detected in the compilation of "(.*?)"\.')


def machine_causes(output: str) -> Iterator[str]:
    """Each cause that the output shows, with its fix."""
    # CMake wraps the messages that it quotes.
    text = " ".join(output.split())
    if too_new := _HOST_TOO_NEW.search(text):
        yield _host_too_new(too_new)
    if _HOST_MISSING.search(text):
        yield (
            "nvcc found no working host compiler, the C++ compiler to which it hands all code that is not for the GPU. "
            "Install g++, or name another in CUDAHOSTCXX."
        )
    if _CXX_HEADERS_MISSING.search(text):
        yield "Clang found no C++ library. It takes the newest GCC's, so install the g++ that goes with that GCC."
    if _GLIBC_CLASH.search(text):
        yield (
            "The headers of this system's C library, glibc, are newer than this CUDA release knows, and clash with it. "
            "Build in a container with an older glibc, such as manylinux. "
            "Or install conda-forge's g++, which brings its own, and name it in CUDAHOSTCXX."
        )
    if versions := _TORCH_REFUSES.search(text):
        toolkit_major, toolkit_minor, torch_major, torch_minor = map(int, versions.groups())
        # torch uses much the same words to warn of another minor release.
        if toolkit_major != torch_major:
            yield torch_refuses(Release(toolkit_major, toolkit_minor), Release(torch_major, torch_minor))
    if "sccache" in text and "Could not open input file" in text:
        yield sccache_is_too_old("sccache")
    if _RELOCATION_OVERFLOW.search(text):
        yield (
            "The library is over the 2 GiB that its code can address, which GPU code is the usual cause of. "
            'In [tool.archbuild], compress = "size" packs the images, and cover = "minimal" drops those that an '
            "earlier one can stand in for. Otherwise shorten the list, or split the library."
        )
    if ran_out_of_memory(output):
        yield OUT_OF_MEMORY


def ran_out_of_memory(output: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(output))


def was_cut_short(status: int, output: str) -> bool:
    """Whether a compile was killed or ran out of memory, and so says nothing of its source."""
    return ran_out_of_memory(output) or status in _STATUS_WHEN_KILLED


def torch_refuses(toolkit: Release, of_torch: Release) -> str:
    return (
        f"torch is built for CUDA {of_torch}, and refuses the toolkit that it has found, CUDA {toolkit}. "
        f"Set CUDA_HOME to a CUDA {of_torch.major} toolkit, or install a torch that is built for CUDA {toolkit.major}."
    )


def sccache_is_too_old(name: str) -> str:
    return (
        f"{name} loses nvcc's files with CUDA {SCCACHE_NEEDED.cuda} and later, unless it is {SCCACHE_NEEDED.sccache} "
        "or later. Upgrade sccache, or use ccache in its place."
    )


def _host_too_new(refusal: re.Match[str]) -> str:
    cause = "The host compiler, to which nvcc hands all code that is not for the GPU, is too new for this CUDA release."
    if refusal["newest_gcc"]:
        program, newest = "g++", int(refusal["newest_gcc"])
    elif refusal["refused_clang"]:
        program, newest = "clang++", int(refusal["refused_clang"]) - 1
    else:
        return f"{cause} Install an older one, and name it in CUDAHOSTCXX."
    for version in range(min(newest, 99), 0, -1):
        if installed := shutil.which(f"{program}-{version}", path=os.environ.get("PATH")):
            return f"{cause} It takes {program} up to {newest}: set CUDAHOSTCXX={installed}."
    return f"{cause} Install {program} {newest} or earlier, and name it in CUDAHOSTCXX."


def is_machine_failure(errors: str) -> bool:
    """Whether a compile may have failed for the machine's sake rather than the source's, so that it could yet pass."""
    return bool(errors) and ("error" not in errors or bool(_MACHINE_FAILURE.search(errors)))


class _Refused(NamedTuple):
    """A source that a compiler refused for one image."""

    name: str
    platform: Platform
    image: Image | None


def explain_refused_instructions(output: str, sources: Iterable[str] = (), release: Release | None = None) -> list[str]:
    """A line of advice for each file and feature in the output of a failed build."""
    known = [*sources, *map(relative, sources_in_log(output))]
    complaints: dict[_Refused, list[str]] = defaultdict(list)
    for refused, text in (*_from_ptxas(output, known), *_from_clang(output)):
        complaints[refused].append(text)

    advice: dict[tuple[str, object], str] = {}
    unexplained: dict[str, list[Image | str]] = defaultdict(list)
    for refused, texts in complaints.items():
        said, name, lacking = "\n".join(texts), refused.name, refused.image or "one of its images"
        oldest = max(map(int, re.findall(r"requires \.target sm_(\d+) or higher", said)), default=0)
        if feature := feature_behind(said, refused.platform, refused.image):
            advice[name, feature] = f"{name} uses {feature.name}, which {lacking} lacks: add `// needs: {feature.name}`"
        elif feature := _waiting_for_a_release(said, refused.image, release):
            advice[name, feature] = (
                f"{name} uses {feature.name}, which takes a later CUDA than {release} for {lacking}."
            )
        elif unknown := _UNKNOWN_TO_PTXAS.search(said):
            advice[name, unknown[1]] = (
                f"{name} uses {unknown[1]}, which is misspelt or takes a later CUDA than {release or 'this'}."
            )
        elif oldest:
            advice[name, oldest] = f"{name} uses an instruction that {lacking} lacks: add `// needs: sm_{oldest}`"
        else:
            unexplained[name].append(lacking)
    for name, images in unexplained.items():
        advice[name, None] = f"{name} does not compile for {series(images)}. {_ask_check(name)}"
    return list(advice.values())


def _ask_check(name: str) -> str:
    return f"If that depends on the GPU, `archbuild check {name}` finds the images that accept it."


def point_to_check(output: str, plan: Plan | None) -> list[str]:
    """For a compile that failed for no reason that archbuild knows. A macro or a template may test the GPU."""
    if _MISSING_HEADER.search(output):
        return []
    # Ninja repeats a command only if it has failed.
    commands = re.findall(r"(?m)^FAILED: .*\n(.*)", output)
    paths = [*_END_OF_ERRORS.findall(output), *sources_in_log("\n".join(commands))]
    known = plan.names if plan else {}
    names = dict.fromkeys(known.get(location(Path(path).absolute())) or relative(path) for path in paths)
    return [f"{name} does not compile. {_ask_check(name)}" for name in names]


def _waiting_for_a_release(said: str, image: Image | None, release: Release | None) -> Feature | None:
    """A feature that the image has, but not with this toolkit. No declaration would get it that."""
    waiting = [each for each in BUILTIN_FEATURES.values() if image and release and not each.provided_by(image, release)]
    return next((each for each in waiting if not each.is_format and _is_named_in(said, each, "cuda")), None)


def feature_behind(said: str, platform: Platform, image: Image | None) -> Feature | None:
    """The narrowest feature that fits what the compiler said, and that the image does not provide."""
    fitting = []
    for feature in BUILTIN_FEATURES.values():
        if feature.is_format or (image and feature.provided_by(image, None)):
            continue
        if _is_named_in(said, feature, platform):
            fitting.append(feature)
    return narrowest_first(fitting, platform)[0] if fitting else None


def _is_named_in(said: str, feature: BuiltinFeature, platform: Platform) -> bool:
    if feature.used_in(said, platform):
        return True
    return bool(feature.rejection_pattern and re.search(feature.rejection_pattern, said))


def _from_ptxas(output: str, known: list[str]) -> Iterator[tuple[_Refused, str]]:
    """ptxas names a temporary file, which keeps the stem of the source's name, or the name of its object."""
    for error in _PTXAS_ERROR.finditer(output):
        stem = re.sub(r"^tmpxft_\w+-\d+_|(?:\.\w+)?\.o$", "", os.path.basename(error["path"]))
        fitting = {name for name in known if os.path.splitext(os.path.basename(name))[0] == stem}
        fitting = {name for name in fitting if error["path"].endswith(f"/{name}.o")} or fitting
        name = fitting.pop() if len(fitting) == 1 else f"{stem}.cu"
        architecture = error["by_nvcc"] or error["by_clang"] or ""
        if not architecture and (quoted := re.search(r"'sm_(\w+)'", error["text"])):
            architecture = quoted[1]
        yield _Refused(name, "cuda", CudaImage.named(architecture)), error["text"]


def _from_clang(output: str) -> Iterator[tuple[_Refused, str]]:
    # Errors may follow each other closely, and the lines that one quotes must not hide the next.
    for line in re.finditer(r"(?m)^.*: error: ", output):
        error = _CLANG_ERROR.match(output, line.start())
        if not error:
            continue
        name = error["path"]
        # The refused line may be in a header, but a declaration belongs in the source that includes it.
        if not name.endswith(GPU_SUFFIXES) and (compiled := sources_in_log(output[: error.start()])):
            name = compiled[-1]
        summary = _CLANG_SUMMARY.search(output, error.start())
        image = AmdImage(summary[1]) if summary and summary[1].startswith("gfx") else None
        # A builtin is named in the error, and an instruction in inline assembly only in the quoted source.
        text = error["text"] if "__builtin" in error["text"] else error["quoted_source"]
        yield _Refused(relative(name), "hip", image), text


def explain_refused_functions(output: str, plan: Plan | None) -> Iterator[str]:
    """Gives a line of advice for each file in which a function was refused.

    cicc's messages name no GPU, and the list is often one that a container or conda has set, unknown to the user.
    Without a plan, the GPUs are read from the command that the build tool has printed.
    """
    pieces = _END_OF_ERRORS.split(output)
    for said, path in zip(pieces[0::2], pieces[1::2], strict=False):
        gpus = _gpus_of(path, said, plan)
        in_one_line = " ".join(said.split())
        refused = [function for function in NVIDIA["functions"] if re.search(function["refusal"], in_one_line)]
        most_recent = max(refused, key=lambda function: function["since"], default=None)
        if not most_recent:
            continue
        first = CudaImage(most_recent["since"])
        if too_old := [gpu for gpu in gpus if gpu < first.gpu]:
            the_list = plan.targets_from if plan else "the target list"
            yield (
                f"{path} uses {most_recent['name']}, which GPUs before {first.gpu} lack, and {the_list} has "
                f"{series(too_old)}. Set ARCHBUILD_TARGETS to a list without {series(too_old)}, or add "
                f"`// needs: {first}` to leave that file out there."
            )


def _gpus_of(path: str, said: str, plan: Plan | None) -> list[Gpu]:
    source = plan.source_at(location(Path(path).absolute())) if plan else None
    images = source.device_images if source else map(CudaImage.named, architectures_in_log(said))
    return sorted({image.gpu for image in images if isinstance(image, CudaImage)})


def sources_in_log(output: str) -> list[str]:
    """The GPU source of each command."""
    return re.findall(r"(?m)^(?=.* -c ).* (\S+\.(?:cu|hip))(?= |$)", output)


def architectures_in_log(output: str) -> list[str]:
    """The architectures of the last command of nvcc, such as "61" and "90a"."""
    commands = re.findall(r"(?m)^.*arch=compute_.*$", output)
    return re.findall(r"arch=compute_(\w+)", commands[-1]) if commands else []
