"""The generated Python module, against the compiled header and against known answers."""

import runpy

import pytest
from support.header import evaluate
from support.plans import plan_files, plan_one, project_in, pyproject
from support.projects import write

from archbuild import ArchbuildError
from archbuild.hardware.facts import Release
from archbuild.hardware.images import AMD_MODES
from archbuild.model.build import Machine
from archbuild.model.toolkit import Toolkit
from archbuild.outputs.python_module import python_module_of
from archbuild.planning.planner import make_plan

MODULE = {"python-module": "pkg._kernels"}


def load(directory, module):
    module.write(directory / "generated.py")
    names = runpy.run_path(str(directory / "generated.py"))
    return names["runs_on"], names["has"], names["why_not"]


@pytest.mark.parametrize(
    ("targets", "release", "group"),
    [
        ("7.0;8.0;8.7;10.0", "12.9", {"wants": "tcgen05"}),
        ("7.5;8.6+PTX", "13.0", {"wants": "fp8_convert", "exclude-gpus": "9.0"}),
        ("8.6;9.0;10.0;11.0;12.0", "12.9", {"needs": "fp8_rowwise", "wants": "sm_100f"}),
        ("8.0+PTX;10.0f+PTX", "13.0", {"needs": "sm_80", "wants": "fp8_mma"}),
        ("8.6", "12.1", {"wants": "fp8_mma"}),
        ("8.0", "13.0", {"needs": "wgmma", "wants": "tma"}),
    ],
)
def test_it_gives_the_headers_answers_for_every_number(tmp_path, targets, release, group):
    plan = plan_one(tmp_path, targets, f"cuda-{release}", group, **MODULE)
    runs_on, has, why_not = load(tmp_path, python_module_of(plan))
    gpus, want = [divmod(number, 10) for number in range(30, 150)], group["wants"]
    assert [runs_on("k", gpu) for gpu in gpus] == evaluate(tmp_path, plan, [f"archbuild_k_runs_on{g}" for g in gpus])
    in_header = evaluate(tmp_path, plan, [f"archbuild_k_has_{want}{gpu}" for gpu in gpus])
    assert [has("k", want, gpu) for gpu in gpus] == in_header
    assert all((why_not("k", gpu) is None) == runs_on("k", gpu) for gpu in gpus)


def test_a_feature_is_had_where_the_files_that_want_it_get_it(tmp_path):
    files = {"fused.cu": "// wants: fp8_convert\n", "helper.cu": ""}
    plan = plan_files(tmp_path, files, targets="8.6", kernels={"my-group": {"sources": "*.cu"}}, **MODULE)
    runs_on, has, _ = load(tmp_path, python_module_of(plan))
    assert [has("my-group", "FP8-convert", gpu) for gpu in ("8.6", "8.9", "9.0")] == [False, True, False]
    calls = [f"archbuild_my_group_has_fp8_convert{gpu}" for gpu in ((8, 6), (8, 9), (9, 0))]
    assert evaluate(tmp_path, plan, calls) == [False, True, False]
    # Nobody wants this one, so the helper's sm_86 counts too.
    assert (runs_on("MY_GROUP", [8, 9]), has("my-group", "fp8_mma", (8, 9))) == (True, False)


def test_why_not_gives_the_reason_and_bad_questions_are_refused(tmp_path):
    kernels = {
        "ada": {"sources": "k.cu", "needs": "fp8_mma", "exclude-gpus": "12.0"},
        "plain": {"sources": "k.cu"},
        "hopper": {"sources": "h.cu", "needs": "wgmma"},
    }
    plan = plan_files(tmp_path, "k.cu h.cu", targets="8.0", kernels=kernels, **MODULE)
    runs_on, has, why_not = load(tmp_path, python_module_of(plan))
    assert why_not("hopper", "9.0") == "The hopper kernels were not built, since no target has wgmma."
    assert "they need fp8_mma, and that GPU would run sm_80" in why_not("ada", "8.6")
    assert why_not("plain", "9.0") == "The plain kernels do not run on 9.0: they were built only as sm_80, sm_89."
    assert "the project excludes" in why_not("ada", "12.0")
    assert "this build is for NVIDIA's GPUs" in why_not("plain", "gfx942")
    for question, said in (
        (lambda: runs_on("hoper", "9.0"), "The groups are: ada, plain, hopper"),
        (lambda: runs_on("ada", 89), "is not a GPU"),
        (lambda: has("ada", "fp9", "8.9"), "no feature 'fp9'"),
    ):
        with pytest.raises(ValueError, match=said):
            question()


def test_amd_gpu_targets_and_modes(tmp_path):
    settings = {"targets": "gfx90a:xnack-;gfx942;gfx11-generic", **MODULE}
    project = project_in(write(tmp_path, {"pyproject.toml": pyproject(settings, {"wants": "fp8_mma"}), "k.cu": ""}))
    toolkit = Toolkit("hip", Release(6, 4), frozenset(AMD_MODES))
    plan = make_plan(project, project.settings.targets, toolkit, Machine(), strict=False)
    runs_on, has, why_not = load(tmp_path, python_module_of(plan))
    gpus = ["gfx90a:sramecc+:xnack-", "gfx90a:xnack+", "gfx942:xnack-", "gfx1102", "gfx1201"]
    assert [runs_on("k", gpu) for gpu in gpus] == [True, False, True, True, False]
    with_fp8 = [False, False, True, False, False]
    assert [has("k", "fp8_mma", gpu) for gpu in gpus] == with_fp8
    assert evaluate(tmp_path, plan, [f'archbuild_k_has_fp8_mma("{gpu}")' for gpu in gpus]) == with_fp8
    # This is what torch gives for a gfx942 when it is asked for a compute capability.
    assert "this build is for AMD's GPUs" in why_not("k", (9, 4))


def test_a_name_stays_text_and_a_file_of_the_projects_is_never_replaced(tmp_path):
    name = 'it\'s \\""" {x}'
    module = python_module_of(
        plan_files(tmp_path, "k.cu", targets="8.0", kernels={name: {"sources": "k.cu"}}, **MODULE)
    )
    assert load(tmp_path, module)[0](name, "8.0")
    write(tmp_path, {"generated.py": "mine = 1\n"})
    with pytest.raises(ArchbuildError, match="did not generate"):
        load(tmp_path, module)
    assert (tmp_path / "generated.py").read_text() == "mine = 1\n"
