"""Seeded properties that every plan must have."""

import re
from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st

from archbuild import ArchbuildError
from archbuild.config.spellings import parse_targets
from archbuild.hardware.facts import Release
from archbuild.hardware.features import BUILTIN_FEATURES, has, provides
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AMD_MODES, pick
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.machine import Machine
from archbuild.model.project import Group, Membership, Project, Recipe, Settings, Source
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning.planner import make_plan

NVIDIA = [f"{gpu}{suffix}{ptx}" for gpu in known_gpus("cuda") for suffix in gpu.first_cuda for ptx in ("", "+PTX")]
NVIDIA += [gpu.products[0] for gpu in known_gpus("cuda") if gpu.products] + ["compute_80", "10.1", "12.2", "13.0"]


@st.composite
def situations(draw, *, images=True):
    if draw(st.integers(0, 3)):
        names = st.sampled_from(NVIDIA)
        toolkit = Toolkit.from_data(draw(st.sampled_from(CUDA_RELEASES + CUDA_RELEASES[-12:] * 2)))
    else:
        names = st.sampled_from(list(AMD_MODES))
        toolkit = Toolkit("hip", Release(6, 4), frozenset(AMD_MODES) - draw(st.sets(names, max_size=12)))

    def targets(least, most):
        return parse_targets(";".join(draw(st.lists(names, min_size=least, max_size=most))), "test")

    features = st.lists(st.sampled_from(list(BUILTIN_FEATURES.values())), max_size=2, unique=True).map(tuple)
    recipe = Recipe(
        needs=draw(features),
        wants=draw(features),
        images=targets(1, 6) if images and draw(st.booleans()) else (),
        excluded=targets(0, 1),
        min_toolkit=draw(st.sampled_from([(), (), (), (("cuda", Release(12, 8)), ("hip", Release(7, 0)))])),
        cover=draw(st.sampled_from(["listed", "minimal"])),
    )
    return targets(1, 7), toolkit, recipe


def plan(targets, toolkit, recipe):
    group = Group("k", recipe, "test")
    project = Project(Path(), Settings(), (group,), (Source("k.cu", Path("k.cu"), (Membership(group, recipe),)),))
    try:
        return make_plan(project, TargetList(tuple(targets), "test", "explicit"), toolkit, Machine(), strict=False)
    except ArchbuildError as error:
        assert "can build for none" in str(error)  # noqa: PT017 - the only refusal that valid input may meet
        assume(False)


def named_in(diagnostics, gpu):
    return any(re.search(rf"(?<![\w.]){re.escape(str(gpu))}(?!\w)", d.message) for d in diagnostics)


@given(situations())
def test_every_image_can_be_emitted(situation):
    images = plan(*situation).sources["k.cu"].images
    assert {re.sub("^(sm|compute)_", "", image) for image in images} <= situation[1].architectures
    assert not any(image.startswith("sm_") and f"{image}f" in images for image in images)


@given(situations())
def test_every_image_provides_what_the_file_needs(situation):
    _, toolkit, recipe = situation
    assert all(
        provides(image, recipe.needs, toolkit.version) for image in plan(*situation).sources["k.cu"].device_images
    )


@given(situations(images=False))
def test_a_listed_gpu_with_the_features_is_served_or_named_in_a_warning(situation):
    _, toolkit, recipe = situation
    result = plan(*situation)
    warnings = [d for d in result.diagnostics if d.level == "warning"]
    for gpu in result.listed - {gpu for target in recipe.excluded for gpu in target.listed}:
        picked = pick(result.sources["k.cu"].device_images, gpu)
        for features in (recipe.needs, *((*recipe.needs, want) for want in recipe.wants)):
            if has(gpu, features):
                assert provides(picked, features, toolkit.version) or named_in(warnings, gpu), gpu
        if picked and picked.jit and has(gpu, recipe.needs) and gpu.platform == "cuda":
            assert named_in(warnings, gpu), gpu


@given(situations(), st.randoms(use_true_random=False))
def test_the_order_of_the_list_is_irrelevant(situation, random):
    targets, toolkit, recipe = situation
    first, second = plan(targets, toolkit, recipe), plan(random.sample(targets, len(targets)), toolkit, recipe)
    assert first.sources == second.sources
    assert {(d.code, d.level) for d in first.diagnostics} == {(d.code, d.level) for d in second.diagnostics}


@given(situations())
def test_minimal_cover_loses_no_gpu_and_no_feature(situation):
    targets, toolkit, recipe = situation
    full, minimal = (
        plan(targets, toolkit, Recipe(**vars(recipe) | {"cover": cover})) for cover in ("listed", "minimal")
    )
    assert set(minimal.sources["k.cu"].device_images) <= set(full.sources["k.cu"].device_images)
    for gpu in set(full.wanted) - {gpu for target in recipe.excluded for gpu in target.listed}:
        before, after = (pick(each.sources["k.cu"].device_images, gpu) for each in (full, minimal))
        assert (before and before.jit) == (after and after.jit)
        for feature in (*recipe.needs, *recipe.wants):
            assert provides(after, [feature], toolkit.version) >= provides(before, [feature], toolkit.version)
