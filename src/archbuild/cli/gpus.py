"""`archbuild gpus`."""

import argparse
import json
import os

from archbuild.audit.queries import parse_questions
from archbuild.cli import options as shared
from archbuild.cli import tables
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.features import BUILTIN_FEATURES, has
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.model.plan import SCHEMA


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="GPU", help="a product, an architecture, or 'native' (default: all)"
    )
    shared.add_platform_option(parser, "list one vendor's alone")
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    gpus = _named_gpus(" ".join(options.names)) if options.names else _all_gpus()
    gpus = [gpu for gpu in gpus if options.platform in (None, gpu.platform)]
    if options.json:
        described = {
            str(gpu): {
                "platform": gpu.platform,
                "architecture": gpu.architecture,
                "products": gpu.products,
                "features": _features(gpu),
            }
            for gpu in gpus
        }
        print(json.dumps({"schema": SCHEMA, "gpus": described}, indent=2))
        return
    titles = ("GPU", "Architecture", "Toolkits", "Products", *(["Features"] if options.names else []))
    rows = (
        (
            str(gpu),
            describe_architecture(gpu),
            describe_toolkits(gpu),
            ", ".join(gpu.products),
            " ".join(_features(gpu)),
        )
        for gpu in gpus
    )
    tables.print_table(titles, (row[: len(titles)] for row in rows))


def describe_architecture(gpu: Gpu) -> str:
    return f"{gpu.architecture} (Tegra)" if gpu.tegra else gpu.architecture


def describe_toolkits(gpu: Gpu) -> str:
    if "" in gpu.first_cuda:
        return f"CUDA {gpu.first_cuda['']} {f'to {gpu.last_cuda}' if gpu.last_cuda else 'on'}"
    return f"ROCm {gpu.first_rocm} on" if gpu.first_rocm else ""


def _named_gpus(text: str) -> list[Gpu]:
    if text.casefold() == "all":
        return _all_gpus()
    gpus = list(dict.fromkeys(question.gpu for question in parse_questions(text, "GPU", os.environ)))
    if unknown := [gpu for gpu in gpus if not gpu.known]:
        raise ArchbuildError(f"GPU: '{unknown[0]}' is no GPU that archbuild knows.\n`archbuild gpus` lists them.")
    return gpus


def _all_gpus() -> list[Gpu]:
    return [gpu for platform in PLATFORMS for gpu in known_gpus(platform)]


def _features(gpu: Gpu) -> list[str]:
    return [name for name, feature in BUILTIN_FEATURES.items() if has(gpu, [feature])]
