"""`archbuild features` lists what a source can need or want."""

import argparse
from itertools import groupby

from archbuild.cli import options as shared
from archbuild.cli import output
from archbuild.config.features import look_up
from archbuild.config.settings import read_settings
from archbuild.hardware.facts import PLATFORMS, Platform, vendor_of
from archbuild.hardware.features import Feature, gpus_with
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import Image, own_images
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.toolkit import Toolkit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="FEATURE", help="show these in detail (default: list all)")
    shared.add_project_option(parser)
    output.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    known = read_settings(shared.root_of(options)).features
    features = look_up(options.names or known, known, "FEATURE")
    if options.json:
        output.show_json({"features": {feature.name: _as_json(feature) for feature in features}})
        return
    rows = []
    for feature in features:
        rows.append([feature.name, *(gpu_ranges(feature, platform) for platform in PLATFORMS), feature.summary])
    output.print_table(["Feature", *map(vendor_of, PLATFORMS), "What it is"], rows)
    if options.names:
        for feature in features:
            _print_nvidia_images(feature)


def _as_json(feature: Feature) -> dict[str, object]:
    described: dict[str, object] = {"summary": feature.summary}
    for platform in PLATFORMS:
        described[platform] = [str(gpu) for gpu in gpus_with(feature, platform)]
    return described


def gpu_ranges(feature: Feature, platform: Platform) -> str:
    """The GPUs that have the feature, with each run of known GPUs shortened to the like of "8.9 to 12.1"."""
    able = gpus_with(feature, platform)
    parts: list[str] = []
    for has_it, run in groupby(known_gpus(platform), key=lambda gpu: gpu in able):
        names = [str(gpu) for gpu in run]
        if has_it and len(names) > 2:
            parts.append(f"{names[0]} to {names[-1]}")
        elif has_it:
            parts += names
    return ", ".join(parts) or "none"


def _print_nvidia_images(feature: Feature) -> None:
    """On NVIDIA, only some of a GPU's images may provide a feature, and only from some release on."""
    rows = []
    for gpu in gpus_with(feature, "cuda"):
        images = [image for image in own_images(gpu) if feature.provided_by(image, None)]
        sass = [image for image in images if not image.jit]
        rows.append([gpu.described, " ".join(map(str, sass or images)), _first_release(feature, images)])
    if rows:
        print()
        output.print_table((f"{feature.name} on", "Images", "From CUDA"), rows)


def _first_release(feature: Feature, images: list[Image]) -> str:
    for release in CUDA_RELEASES:
        toolkit = Toolkit.from_data(release)
        if any(toolkit.spelling(image) and feature.provided_by(image, release) for image in images):
            return str(release)
    return ""
