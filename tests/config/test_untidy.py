"""A project as people really save and type it gives the plan of its clean form."""

import pytest
from support.projects import write

import archbuild

TABLE = """[tool.archbuild]
targets = ["8.0", "9.0"]  # café
[tool.archbuild.kernels.k]
sources = "csrc/k*.cu"
wants = "fp8_rowwise"
exclude-gpus = "8.6"
min-toolkit = { cuda = "12.4" }
"""
SOURCE = "// needs: cp_async\n"


def plan(root, table=TABLE, source=SOURCE):
    write(root, {"pyproject.toml": table, "csrc/k.cu": source})
    return archbuild.plan(root, toolkit="cuda-13.0").to_json()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_encodings_with_crlf(tmp_path, encoding):
    saved = (text.replace("\n", "\r\n").encode(encoding) for text in (TABLE, SOURCE))
    assert plan(tmp_path / "untidy", *saved) == plan(tmp_path / "clean")


@pytest.mark.parametrize(
    ("clean", "untidy"),
    [
        ('["8.0", "9.0"]', "[8.0, 90]"),
        ('["8.0", "9.0"]', '"8.0\uff1b9.0"'),
        ('["8.0", "9.0"]', '"8.0\u00a09.0;"'),
        ('["8.0", "9.0"]', "\" 'SM_80' ,\t9.0\""),
        ("exclude-gpus", "exclude_gpus"),
        ('min-toolkit = { cuda = "12.4" }', "min_toolkit\t=\t{cuda=12.4}"),
        ("fp8_rowwise", " FP8-rowwise "),
        ("fp8_rowwise", "\uff46\uff50\uff18_rowwise\uff1b"),
        ('"csrc/k*.cu"', "'.\\csrc\\k*.cu'"),
        ('"csrc/k*.cu"', '"./csrc//k*.cu"'),
        ("// needs: cp_async", "\t/*NEEDS\u00a0:\tCP-Async */"),
        (
            "// needs: cp_async",
            "/*" + " * Licence.\n" * 3000 + '*/\nconst char *s = "// needs: wgmma";\n// needs: cp_async',
        ),
    ],
    ids=lambda text: text[:20],
)
def test_spellings(tmp_path, clean, untidy):
    assert clean in TABLE + SOURCE
    assert plan(tmp_path / "untidy", TABLE.replace(clean, untidy), SOURCE.replace(clean, untidy)) == plan(
        tmp_path / "clean"
    )


@pytest.mark.parametrize(
    ("clean", "untidy", "says"),
    [
        ('"csrc/k*.cu"', '"csrc\\k*.cu"', "write / in paths"),
        ('"csrc/k*.cu"', '"csrc\\fp8.cu"', "write / in paths"),
        ("wants = ", "wants =\u00a0", "no-break space"),
        ('["8.0", "9.0"]', "[\u201c8.0\u201d]", "quotation mark"),
    ],
)
def test_what_toml_cannot_read_is_named(tmp_path, clean, untidy, says):
    with pytest.raises(archbuild.ArchbuildError, match=says):
        plan(tmp_path, TABLE.replace(clean, untidy))
