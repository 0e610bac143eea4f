"""Seeded properties that every plan must have."""

import re
from dataclasses import replace
from pathlib import Path

from hypothesis import assume, given
from hypothesis import strategies as st
from support.plans import images_of, plan_files

from archbuild import ArchbuildError
from archbuild.config.targets import parse_targets
from archbuild.hardware.facts import Release
from archbuild.hardware.features import BUILTIN_FEATURES, architecture_feature, has, provides
from archbuild.hardware.gpus import known_gpus
from archbuild.hardware.images import AMD_MODES, pick
from archbuild.hardware.releases import CUDA_RELEASES
from archbuild.model.build import Machine
from archbuild.model.project import Group, Membership, Project, Recipe, Settings, Source
from archbuild.model.target import TargetList
from archbuild.model.toolkit import Toolkit
from archbuild.planning.planner import make_plan

NVIDIA = [f"{gpu}{suffix}{ptx}" for gpu in known_gpus("cuda") for suffix in gpu.first_cuda for ptx in ("", "+PTX")]
NVIDIA += [gpu.products[0] for gpu in known_gpus("cuda") if gpu.products] + ["compute_80", "10.1", "12.2", "13.0"]
ARCHITECTURES = [
    architecture_feature(f"sm_{gpu.number}{suffix}") for gpu in known_gpus("cuda") for suffix in gpu.first_cuda
]
FEATURES = st.sampled_from(list(BUILTIN_FEATURES.values())) | st.sampled_from(ARCHITECTURES)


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

    features = st.lists(FEATURES, max_size=2, unique=True).map(tuple)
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


@given(situations(), FEATURES)
def test_only_if_gives_the_usual_images_or_none(situation, feature):
    targets, toolkit, recipe = situation
    usual, gated = plan(*situation), plan(targets, toolkit, replace(recipe, only_if=(feature,)))
    named = {*usual.wanted, *(target.ptx.gpu for target in targets if target.ptx and target.ptx.gpu)}
    excluded = {gpu for target in recipe.excluded for gpu in target.listed}
    if any(has(gpu, [feature]) for gpu in named - excluded):
        source = usual.sources["k.cu"]
        for_able = {
            key: tuple(gpu for gpu in getattr(source, key) if has(gpu, [feature])) for key in ("meant_for", "serves")
        }
        assert (gated.sources["k.cu"].images, gated.diagnostics) == (source.images, usual.diagnostics)
        assert gated.sources["k.cu"].serves == for_able["serves"]
        assert set(gated.sources["k.cu"].meant_for) <= set(for_able["meant_for"])
    else:
        assert (gated.sources["k.cu"].images, gated.defines) == ((), ())
        of_file = [(d.code, d.level) for d in gated.diagnostics if d.sources and d.code != "impossible-needs"]
        assert of_file == [("kernel-not-built", "note")]


@given(situations())
def test_a_group_that_is_not_enabled_promises_nothing_and_warns_of_nothing(situation):
    targets, toolkit, recipe = situation
    result = plan(targets, toolkit, replace(recipe, enabled=False))
    source = result.sources["k.cu"]
    assert (source.images, source.meant_for, source.serves, result.defines) == ((), (), (), ())
    assert [(d.code, d.level) for d in result.diagnostics if d.sources] == [("kernel-not-built", "note")]


@given(situations(), st.sampled_from(["toolkit-too-old", "target-dropped", "jit-fallback"]))
def test_a_groups_allow_changes_no_image_and_hides_no_message(situation, code):
    targets, toolkit, recipe = situation
    usual, allowing = plan(*situation), plan(targets, toolkit, replace(recipe, allow=frozenset([code])))
    assert usual.sources["k.cu"].images == allowing.sources["k.cu"].images
    expected = {replace(d, level="note") if d.code == code and d.sources else d for d in usual.diagnostics}
    assert set(allowing.diagnostics) == expected


@given(situations(), st.sampled_from(ARCHITECTURES))
def test_an_architecture_is_had_by_the_gpus_that_could_run_its_ptx(situation, feature):
    ptx = replace(feature.architecture, ptx=True)
    for gpu in plan(*situation).wanted:
        if gpu.known:
            assert has(gpu, [feature]) == ptx.runs_on(gpu)


_DECLARATIONS = st.fixed_dictionaries(
    {},
    optional={
        "needs": FEATURES.map(lambda feature: [feature.name]),
        "wants": FEATURES.map(lambda feature: [feature.name]),
        "exclude-gpus": st.sampled_from([["8.6"], ["9.0", "10.3"]]),
        "min-toolkit": st.sampled_from([{"cuda": "12.4"}, {"cuda": "12.9"}]),
    },
)
_LISTS = st.lists(st.sampled_from(["7.5", "8.0", "8.6+PTX", "9.0", "10.0", "12.0+PTX"]), min_size=1, max_size=4)
_RELEASES = st.sampled_from(["cuda-12.1", "cuda-12.8", "cuda-13.0"])


@given(_LISTS, _RELEASES, _DECLARATIONS, _DECLARATIONS)
def test_the_projects_declarations_count_as_each_files_own(tmp_path_factory, targets, release, common, own):
    joined = {key: common.get(key, []) + own.get(key, []) for key in ("needs", "wants", "exclude-gpus")}
    minimums = [each["min-toolkit"] for each in (common, own) if "min-toolkit" in each]
    joined["min-toolkit"] = max(minimums, key=lambda minimum: minimum["cuda"], default={})
    root = tmp_path_factory.getbasetemp() / "common"
    as_groups = {"a": {"sources": "a.cu", **common}, "b": {"sources": "b.cu", **joined}}
    expected = images_of(plan_files(root, "a.cu b.cu", release, targets=targets, kernels=as_groups))
    kernels = {"b": {"sources": "b.cu", **own}}
    assert images_of(plan_files(root, "a.cu b.cu", release, targets=targets, kernels=kernels, **common)) == expected


@given(_LISTS, _RELEASES, _DECLARATIONS, _DECLARATIONS)
def test_an_override_is_as_if_written_in_the_table_or_not_at_all(tmp_path_factory, targets, release, first, second):
    root = tmp_path_factory.getbasetemp() / "override"
    override = {"if": {"toolkit": "cuda>=12.8"}, "kernels": {"k": second}}
    kernels = {"k": {"sources": "k.cu", **first}}
    overridden = plan_files(root, "k.cu", release, targets=targets, kernels=kernels, overrides=[override])
    kernels["k"] |= {} if release == "cuda-12.1" else second
    assert overridden.sources == plan_files(root, "k.cu", release, targets=targets, kernels=kernels).sources
