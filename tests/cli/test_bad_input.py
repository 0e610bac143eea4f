"""A mistake gives status 2 and a message with its place and, where one is near, a suggestion."""

import sys

import pytest
from support.projects import on_posix_alone, script, write

from archbuild.cli.main import main

TABLE = "[tool.archbuild]\n"
GROUP = '[tool.archbuild]\n[tool.archbuild.kernels.k]\nsources = "k.cu"\n'
FEATURES = "[tool.archbuild.features]\n"


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    def refuse(pyproject, *arguments):
        monkeypatch.chdir(write(tmp_path, {"pyproject.toml": pyproject, "k.cu": ""}))
        assert main(["plan", *arguments]) == 2
        out, said = capsys.readouterr()
        assert out == ""
        return said

    return refuse


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (TABLE + 'target = "9.0"', 2, "Did you mean 'targets'?"),
        (TABLE + 'fetch-toolkit = "13"\nfetch_toolkit = "13"', 3, "set already"),
        (TABLE + 'strict = "yes"', 2, "expected true or false"),
        (TABLE + "targets = true", 2, "found a boolean"),
        (TABLE + 'targets = [["9.0"]]', 2, "found a list"),
        (TABLE + 'targets = "Hoper"', 2, "Did you mean 'Hopper'?"),
        (TABLE + 'targets = "8.5"', 2, "is no GPU"),
        (TABLE + "targets = 12", 2, "Did you mean '12.0'?"),
        (TABLE + 'targets = "8.9a"', 2, "no CUDA release has an 'a' form of 8.9"),
        (TABLE + 'targets = "9.0f"', 2, "'9.0a'"),
        (TABLE + 'cover = "minimum"', 2, "Did you mean 'minimal'?"),
        (TABLE + 'allow = ["jit-falback"]', 2, "Did you mean 'jit-fallback'?"),
        (TABLE + 'fetch-toolkit = "latest"', 2, '"13.0.*"'),
        (TABLE + 'kernels = "k.cu"', 2, "expected a table"),
        (TABLE + 'kernels = { k = { sources = "k.cu", need = "tma" } }', 2, "Did you mean 'needs'?"),
        (TABLE + 'targets = ["9.0"\nstrict = true', 3, "not valid TOML"),
        ("[tool.archbiuld]", 1, "Did you mean [tool.archbuild]?"),
        ("[archbuild]", 1, "Did you mean [tool.archbuild]?"),
        ('[tool.archbuild.kernels.k]\nneeds = "tma"', 1, "`sources`"),
        (GROUP + 'wants = ["wgma"]', 4, "Did you mean 'wgmma'?"),
        (GROUP + "needs = 5", 4, "found a number"),
        (GROUP + 'images = ["8.5"]', 4, "'8.5'"),
        (GROUP + 'images = ["all"]', 4, "target list alone"),
        (GROUP + 'exclude-gpus = ["compute_90"]', 4, "names no GPU"),
        (GROUP + 'min-toolkit = "12.4"', 4, "expected a table"),
        (GROUP + 'min-toolkit = { cuda = "new" }', 4, '"12.4"'),
        (GROUP + 'define = "X=1"', 4, "not a macro's name"),
        (GROUP + 'flags = { cdua = "-O3" }', 4, "Did you mean 'cuda'?"),
        (GROUP + 'flags = { "cuda=>12" = "-O3" }', 4, "cuda>=12.8"),
        (GROUP + 'if-empty = "eror"', 4, "Did you mean 'error'?"),
        (FEATURES + 'a.any-of = "b"\nb.all-of = ["tma", "c"]\nc.any-of = "a"', 2, "a -> b -> c -> a"),
        (FEATURES + 'a.any-of = "wgma"', 2, "Did you mean 'wgmma'?"),
        (FEATURES + 'a = { any-of = "tma", images = "9.0" }', 2, "exactly one of"),
        (FEATURES + "a.any-of = []", 2, "not empty"),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_settings(refusal, text, line, words):
    said = refusal(text, "--toolkit", "cuda-13.0")
    assert said.startswith(f"error: pyproject.toml:{line}: ")
    assert words in said


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "targets = " + "[" * 5000,
        FEATURES + "".join(f'f{n}.any-of = "f{n + 1}"\n' for n in range(3000)) + 'f3000.any-of = "tma"',
        FEATURES + "".join(f'f{n}.all-of = "f{n + 1} f{n + 1}"\n' for n in range(60)) + 'f60.any-of = "tma"',
    ],
    ids=["nested lists", "a long chain", "an exponential tree"],
)
def test_absurd_sizes_are_refused(refusal, text):
    assert refusal(text, "--toolkit", "cuda-13.0").startswith("error: pyproject.toml")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--toolkit", "cuda-12.7"], "no data for 'cuda-12.7'"),
        (["--toolkit", "cuda12.8"], "Did you mean 'cuda-12.8'?"),
        (["--toolkit", "."], "holds no bin/nvcc"),
        pytest.param(["--toolkit", "./k.cu"], "is not executable", marks=on_posix_alone),
        (["--toolkit", sys.executable], "is not nvcc, hipcc or clang"),
        (["--toolkit", "cuda-13.0", "--platform", "hip"], "does not compile for the platform 'hip'"),
        (["--toolkit", "cuda-13.0", "--targets", "gfx942"], "--targets names no NVIDIA GPU"),
        (["--project", "nowhere"], "not a directory"),
        (["kk.cu"], "Did you mean 'k.cu'?"),
    ],
)
def test_arguments(refusal, arguments, words):
    assert words in refusal(TABLE, *arguments)


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("CUDACXX", "/no/such/nvcc", "does not exist"),
        ("CUDA_HOME", "/", "holds no bin/nvcc"),
        ("CUDACXX", "./broken", "status 127. It said:\n      libstdc++.so.6: not found"),
        ("ARCHBUILD_PLATFORM", "rocm", "Did you mean 'hip'?"),
    ],
)
def test_a_variable_that_points_nowhere_is_not_skipped(refusal, tmp_path, monkeypatch, variable, value, words):
    if value == "./broken":
        script(tmp_path / "broken", "echo 'libstdc++.so.6: not found' >&2; exit 127")
    monkeypatch.setenv(variable, value)
    said = refusal(TABLE)
    assert variable in said
    assert words in said
