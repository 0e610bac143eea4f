"""`archbuild gpus` lists the known GPUs, or looks some up by name."""

import argparse
import os

from archbuild.audit.queries import parse_queries, unknown_gpu
from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.features import BUILTIN_FEATURES, has
from archbuild.hardware.gpus import Gpu, known_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a product, an architecture, or 'native' (default: all)"
    parser.add_argument("names", nargs="*", metavar="GPU", help=text)
    shared.add_platform_option(parser, "list one vendor's alone")
    output.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    gpus = _named_gpus(" ".join(options.names)) if options.names else _all_gpus()
    if options.platform:
        gpus = [gpu for gpu in gpus if gpu.platform == options.platform]
    if options.json:
        output.show_json({"gpus": {str(gpu): _as_json(gpu) for gpu in gpus}})
        return
    titles = ["GPU", "Architecture", "Toolkits", "Products"]
    rows = [[str(gpu), describe_architecture(gpu), describe_toolkits(gpu), ", ".join(gpu.products)] for gpu in gpus]
    # With every GPU, the features would crowd out the rest.
    if options.names:
        titles.append("Features")
        for row, gpu in zip(rows, gpus, strict=True):
            row.append(" ".join(_features(gpu)))
    output.print_table(titles, rows)


def _as_json(gpu: Gpu) -> dict[str, object]:
    return {
        "platform": gpu.platform,
        "architecture": gpu.architecture,
        "products": gpu.products,
        "features": _features(gpu),
    }


def describe_architecture(gpu: Gpu) -> str:
    return f"{gpu.architecture} (Tegra)" if gpu.tegra else gpu.architecture


def describe_toolkits(gpu: Gpu) -> str:
    """The releases that can build for it, as far as the data says."""
    match gpu.platform:
        case "cuda":
            end = f"to {gpu.last_cuda}" if gpu.last_cuda else "on"
            return f"CUDA {gpu.first_cuda['']} {end}"
        case "hip":
            return f"ROCm {gpu.first_rocm} on" if gpu.first_rocm else ""


def _named_gpus(text: str) -> list[Gpu]:
    if text.casefold() == "all":
        return _all_gpus()
    gpus = list(dict.fromkeys(query.gpu for query in parse_queries(text, "GPU", os.environ)))
    for gpu in gpus:
        if not gpu.known:
            raise unknown_gpu(str(gpu), [gpu], "GPU")
    return gpus


def _all_gpus() -> list[Gpu]:
    return [gpu for platform in PLATFORMS for gpu in known_gpus(platform)]


def _features(gpu: Gpu) -> list[str]:
    return [name for name, feature in BUILTIN_FEATURES.items() if has(gpu, [feature])]
