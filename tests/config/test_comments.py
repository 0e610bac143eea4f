import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import plan_one

from archbuild import ArchbuildError
from archbuild.config.comments import read_declarations
from archbuild.hardware.features import BUILTIN_FEATURES


def declared(text):
    found = read_declarations(text, "k.cu", BUILTIN_FEATURES)
    return " ".join([*(f.name for f in found.needs), *(f"?{f.name}" for f in found.wants)]), found.diagnostics


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("// needs: wgmma", "wgmma"),
        ("\t//NEEDS :\tFP8-Rowwise, tma.", "fp8_rowwise tma"),
        ("/* wants: wgmma tma */", "?wgmma ?tma"),
        ("/**\n * A kernel.\n * needs: tma\n * wants: wgmma\n */", "tma ?wgmma"),
        ("/// archbuild: needs: tma\n//! archbuild:wants:wgmma", "tma ?wgmma"),
        ("/* licence */ // needs: tma", "tma"),
        ("#include <x>  // archbuild: needs: tma", "tma"),
        ("// licence\n" * 5000 + "// needs: tma", "tma"),
        ("int n = 1'000; char c = '\"';\n// needs: tma", "tma"),
        ("#error it isn't closed\n// needs: tma", "tma"),
        ("// needs: a rewrite before tma works", ""),
        ("// this needs: tma", ""),
        ("// needs:", ""),
        ("// archbuild::plan is Python", ""),
        ('auto s = "// needs: tma";', ""),
        ('auto s = R"x(\n// needs: tma\n)" still\n// needs: tma\n)x";', ""),
        ('auto s = "a \\\n// needs: tma";', ""),
    ],
    ids=lambda value: value[-30:],
)
def test_comment(text, features):
    assert declared(text) == (features, ())


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("\n\n// needs: fp8_rowise", "'fp8_rowwise'"),
        ("/*\n\n wants: tma wgma */", "'wgmma'"),
        ("\n\n// needs: fp8", "'fp8_mma'"),
        ("\n\nmma();  // needs: wgmma", "line of its own"),
    ],
)
def test_a_near_miss_warns_and_does_not_count(text, hint):
    features, (warning,) = declared(text)
    assert (features, warning.code, warning.level) == ("", "unknown-declaration", "warning")
    assert warning.message.startswith("k.cu:3: ")
    assert hint in warning.message


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("needs: fp8_rowise", "'fp8_rowwise'"),
        ("needs: coffee", "'coffee'"),
        ("need: tma", "'needs'"),
        ("needs:", "feature"),
    ],
)
def test_with_the_prefix_an_unknown_word_is_an_error(line, words):
    with pytest.raises(ArchbuildError, match=r"^k\.cu:2: ") as refusal:
        declared(f"\n// archbuild: {line}")
    assert words in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    source = f"// needs: wgmma{newline}// \u00a9 caf\u00e9{newline}".encode(encoding)
    assert plan_one(tmp_path, "8.0;9.0", source=source).sources["k.cu"].images == ("sm_90a",)


CODE = st.lists(
    st.sampled_from(["//", "/*", "*/", '"', "'", 'R"(', ')"', "\\", "\n", " ", "needs:", "wgmma", "x", "1'0"])
)


@given(CODE.map("".join))
def test_no_later_text_hides_a_declaration(text):
    assert declared(f"// needs: tma\n{text}")[0].startswith("tma")
