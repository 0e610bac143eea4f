import pytest
from support.plans import codes, message, pyproject
from support.projects import on_posix_alone, write

import archbuild
from archbuild.sources.globs import Glob, Tree
from archbuild.sources.includes import may_be_own


def plan(root, files, **kernels):
    write(root, {"pyproject.toml": pyproject({"targets": "8.0;9.0", "kernels": kernels}), **files})
    return archbuild.plan(root, toolkit="cuda-13.0")


def images(plan):
    return {name: " ".join(source.images) for name, source in plan.sources.items()}


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("*.cu", "a.cu"),
        ("./csrc\\*.cu", "csrc/b.cu csrc/[x].cu"),
        ("**/*.cu", "a.cu csrc/b.cu csrc/[x].cu csrc/deep/c.cu"),
        ("csrc/**", "csrc/b.cu csrc/[x].cu csrc/deep/c.cu"),
        ("csrc/**/[bc].cu", "csrc/b.cu csrc/deep/c.cu"),
        ("*/*/?.cu", "csrc/deep/c.cu"),
        ("csrc/[x].cu", "csrc/[x].cu"),
        ("csrc", ""),
    ],
)
def test_a_glob_takes_the_same_files_by_name_and_from_disk(tmp_path, pattern, matched):
    names = ["a.cu", "csrc/b.cu", "csrc/[x].cu", "csrc/deep/c.cu"]
    write(tmp_path, dict.fromkeys(names, ""))
    assert set(Glob(pattern).files(Tree(tmp_path))) == set(filter(Glob(pattern).matches, names)) == set(matched.split())


def test_a_declaring_file_forms_a_group_named_by_its_path(tmp_path):
    result = plan(
        tmp_path, {"csrc/row-wise.cu": "// needs: wgmma", "csrc/fp4.hip": "// needs: fp4_mma", "plain.cu": ""}
    )
    assert images(result) == {"csrc/fp4.hip": "", "csrc/row-wise.cu": "sm_90a", "plain.cu": "sm_80 sm_90"}
    assert result.defines == ("ARCHBUILD_HAVE_CSRC_ROW_WISE",)


def test_a_comment_adds_to_its_own_file_alone(tmp_path):
    files = {"a.cu": "// needs: wgmma", "b.cu": "", "c.cpp": ""}
    result = plan(tmp_path, files, g={"sources": ["*.cu", "*.cpp"], "needs": "fp8_mma"})
    assert images(result) == {"a.cu": "sm_90a", "b.cu": "sm_89 sm_90", "c.cpp": "sm_89 sm_90"}
    assert result.defines == ("ARCHBUILD_HAVE_G",)


def test_a_group_with_one_unbuilt_file_defines_nothing(tmp_path):
    result = plan(tmp_path, {"a.cu": "// needs: tcgen05", "b.cu": ""}, g={"sources": "*.cu", "define": "G"})
    assert (images(result), result.defines) == ({"a.cu": "", "b.cu": "sm_80 sm_90"}, ())


def test_an_unmatched_pattern_warns_and_its_group_defines_nothing(tmp_path):
    result = plan(tmp_path, {"csrc/gemm.cu": ""}, g={"sources": "src/gemm.cu"})
    assert "Did you mean 'csrc/gemm.cu'?" in message(result, "unmatched-sources")
    assert (codes(result, "warning"), result.defines) == ({"unmatched-sources"}, ())


def test_build_directories_and_environments_are_not_scanned(tmp_path):
    others = ["build/a.cu", ".git/a.cu", "env/pyvenv.cfg", "env/a.cu", "out/CMakeCache.txt", "out/x/a.cu"]
    others += ["lib/site-packages/p/a.cu", "lib/dist-packages/p/a.cu"]
    result = plan(tmp_path, dict.fromkeys([*others, "csrc/build/k.cu"], ""), g={"sources": "**/*.cu"})
    assert list(result.sources) == ["csrc/build/k.cu"]


@pytest.mark.parametrize("packages", ["site-packages", "dist-packages"])
def test_an_installed_packages_headers_are_not_the_projects_own(tmp_path, packages):
    root = tmp_path / "project"
    assert not may_be_own(root / packages / "torch/include", root)
    assert not may_be_own(tmp_path / "isolated" / packages / "torch/include", root)
    assert may_be_own(tmp_path / "beside/include", root)
    installed = tmp_path / packages / "project"
    assert may_be_own(installed / "include", installed)


@on_posix_alone
def test_links_and_loops(tmp_path):
    write(tmp_path, {"real/k.cu": ""})
    for name, to in {"alias": "real", "real/up": "..", "self.cu": "self.cu", "gone.cu": "nowhere"}.items():
        (tmp_path / name).symlink_to(to)
    assert images(plan(tmp_path, {}, g={"sources": "alias/*.cu", "needs": "wgmma"})) == {"real/k.cu": "sm_90a"}


def test_sources_outside_the_project(tmp_path):
    result = plan(tmp_path / "python", {"../csrc/k.cu": ""}, g={"sources": "../csrc/*.cu", "needs": "wgmma"})
    assert images(result) == {"../csrc/k.cu": "sm_90a"}


@pytest.mark.parametrize(
    ("pattern", "level"), [("csrc/**.cu", "note"), ("csrc/**_deep.cu", "warning"), ("csrc/**/*.cu", None)]
)
def test_two_stars_that_stay_in_one_directory(tmp_path, pattern, level):
    result = plan(tmp_path, {"csrc/a.cu": "", "csrc/b/b_deep.cu": ""}, k={"sources": pattern, "needs": "tma"})
    assert [found.level for found in result.diagnostics] == ([level] if level else [])
    assert not level or f"'{pattern.replace('**', '**/*')}'" in message(result, "unmatched-sources")


def test_no_pattern_is_suggested_that_is_for_another_gpu(tmp_path):
    result = plan(tmp_path, {"gemm_sm80.cu": ""}, k={"sources": "gemm_sm90.cu", "needs": "tma"})
    assert "gemm_sm80" not in message(result, "unmatched-sources")
