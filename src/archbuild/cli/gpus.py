"""`archbuild gpus`."""

import argparse
import json
import os

from archbuild.cli import options as shared
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import PLATFORMS
from archbuild.hardware.features import BUILTIN_FEATURES, has
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.model.plan import SCHEMA
from archbuild.model.target import Target
from archbuild.project.spellings import parse_list
from archbuild.toolkits import local


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="GPU", help="a product, an architecture, or 'native' (default: all)"
    )
    shared.add_platform_option(parser, "list one vendor's alone")
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    gpus = named_gpus(" ".join(options.names), "GPU") if options.names else _all_gpus()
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
    from archbuild.cli import tables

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
    tables.print_table(tables.console(), list(map(tables.left, titles)), (row[: len(titles)] for row in rows))


def named_gpus(text: str, place: str) -> list[Gpu]:
    gpus: list[Gpu] = []
    for entry in parse_list(text, place):
        if isinstance(entry, Target):
            if not entry.listed or not all(gpu.known for gpu in entry.listed):
                raise ArchbuildError(
                    f"{place}: '{entry.text}' is no GPU that archbuild knows.\n`archbuild gpus` lists them."
                )
            gpus += entry.listed
        elif entry != "native":
            gpus += _all_gpus()
        elif found := [gpu for each in PLATFORMS for gpu in local.local_gpus(each, os.environ).gpus]:
            gpus += found
        else:
            raise ArchbuildError(
                f"{place}: 'native' means this machine's GPUs, and none is visible.\nName one instead."
            )
    return list(dict.fromkeys(gpus))


def describe_architecture(gpu: Gpu) -> str:
    return f"{gpu.architecture} (Tegra)" if gpu.tegra else gpu.architecture


def describe_toolkits(gpu: Gpu) -> str:
    if "" in gpu.first_cuda:
        return f"CUDA {gpu.first_cuda['']} {f'to {gpu.last_cuda}' if gpu.last_cuda else 'on'}"
    return f"ROCm {gpu.first_rocm} on" if gpu.first_rocm else ""


def _all_gpus() -> list[Gpu]:
    return [gpu for platform in PLATFORMS for gpu in known_gpus(platform)]


def _features(gpu: Gpu) -> list[str]:
    return [name for name, feature in BUILTIN_FEATURES.items() if has(gpu, [feature])]
