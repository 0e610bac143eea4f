"""`archbuild features`."""

import argparse
import json
from itertools import groupby

from archbuild import pipeline as api
from archbuild.cli import options as shared
from archbuild.cli import tables
from archbuild.config.features import look_up
from archbuild.config.settings import read_settings
from archbuild.hardware.facts import PLATFORMS, Platform
from archbuild.hardware.features import Feature, gpus_with
from archbuild.hardware.gpus import Gpu, known_gpus
from archbuild.hardware.images import CudaImage, own_images
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.plan import SCHEMA
from archbuild.model.toolkit import Toolkit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="FEATURE", help="show these in detail (default: list all)")
    shared.add_project_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    known = read_settings(api.project_root(shared.project_of(options))).features
    features = look_up(options.names or known, known, "FEATURE")
    if options.json:
        described = {
            feature.name: {"summary": feature.summary, **{p: list(map(str, gpus_with(feature, p))) for p in PLATFORMS}}
            for feature in features
        }
        print(json.dumps({"schema": SCHEMA, "features": described}, indent=2))
        return
    titles = ("Feature", "NVIDIA", "AMD", "What it is")
    rows = [(f.name, *(gpu_ranges(f, platform) for platform in PLATFORMS), f.summary) for f in features]
    tables.print_table(titles, rows)
    for feature in features if options.names else ():
        if details := [(gpu.described, *_first_images(feature, gpu)) for gpu in gpus_with(feature, "cuda")]:
            print()
            tables.print_table((f"{feature.name} on", "Images", "From CUDA"), details)


def gpu_ranges(feature: Feature, platform: Platform) -> str:
    """Such as "8.9 to 12.1": runs of the known GPUs."""
    able = gpus_with(feature, platform)
    runs = [list(map(str, run)) for has_it, run in groupby(known_gpus(platform), key=able.__contains__) if has_it]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs) or "none"


def _first_images(feature: Feature, gpu: Gpu) -> tuple[str, str]:
    images = [image for image in own_images(gpu) if isinstance(image, CudaImage) and feature.provided_by(image, None)]
    releases = (
        release
        for release in CUDA_RELEASES
        if any(Toolkit.from_data(release).spelling(image) and feature.provided_by(image, release) for image in images)
    )
    return " ".join(map(str, [image for image in images if not image.ptx] or images)), str(next(releases, ""))
