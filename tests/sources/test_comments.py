import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import codes, plan_one

from archbuild import ArchbuildError
from archbuild.hardware.features import BUILTIN_FEATURES
from archbuild.sources.comments import read_declarations
from archbuild.sources.lexer import comment_lines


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
        ("// needs: fp8_convert (Ada or newer)", "fp8_convert"),
        ("// needs: fp8_convert // NOLINT", "fp8_convert"),
        ("// needs: fp8_convert - see the paper", "fp8_convert"),
        ("// needs: fp8_convert \u2014 for the epilogue", "fp8_convert"),
        ("// needs: fp8_mma (sm_89), tma (Hopper)", "fp8_mma tma"),
        ("// needs: wgmma and tma. Do not remove this line.", "wgmma tma"),
        ("// needs: `wgmma`; `tma`", "wgmma tma"),
        ('// needs: ["wgmma", "tma"]', "wgmma tma"),
        ("// needs: wgmma + tma", "wgmma tma"),
        ("// needs: sm_80 or newer", "sm_80"),
        ("// needs: sm_80+", "sm_80"),
        ("// needs\uff1a wgmma", "wgmma"),
        ("// archbuild: needs: wgmma (for the main loop)", "wgmma"),
        ("#if 0\n// needs: tma\n#else\n// needs: wgmma\n#endif", "wgmma"),
        ("#if 1\n// needs: tma\n#else\n// needs: wgmma\n#endif", "tma"),
        ("#if 0\n#ifdef A\n#endif\n// archbuild: needs: coffee\n#endif", ""),
        ("/*\n#if 0\n*/\n// needs: tma", "tma"),
        ("// needs: a rewrite, when there is time", ""),
        ("// needs: 128 threads and 16 bytes of alignment", ""),
        ("// requires: contiguous fp16 inputs", ""),
        ("// Needs to be called after the tma copy", ""),
        ("// TODO: use wgmma", ""),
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
        ("\n\n// needs: nvfp4", "'nvfp4' is no feature"),
        ("\n\n// needs: >=sm_80", "sm_80"),
        ("\n\n// needs: fp8", "'fp8_mma'"),
        ("\n\n// needs: wgmma or tcgen05", "any-of"),
        ("\n\n// needs: wgmma/tcgen05", "any-of"),
        ("\n\n// needs: wgmma (or tcgen05)", "any-of"),
        ("\n\n// needs wgmma", "'needs: wgmma'"),
        ("\n\n// needs = wgmma", "'needs: wgmma'"),
        ("\n\n// @needs wgmma", "'needs: wgmma'"),
        ("\n\n// - needs: wgmma", "'needs: wgmma'"),
        ("\n\n// // needs: wgmma", "'needs: wgmma'"),
        ("\n\n// requires: wgmma", "'needs: wgmma'"),
        ("\n\n// neds: wgmma", "'needs: wgmma'"),
        ("\n\n// want: wgmma", "'wants: wgmma'"),
        ("\n\n// archbuild needs: wgmma", "'needs: wgmma'"),
        ("\n\n// needs: wgmma, mbarrier", "'needs: wgmma'"),
        ("\n\n// needs: Hopper", "'needs: sm_90'"),
        ("\n\n// needs: sm90a", "'needs: sm_90a'"),
        ("\n\n// needs: 8.9", "'needs: sm_89'"),
        ("\n\n// needs: compute capability >= 8.0", "'needs: sm_80'"),
        ("\n\n// needs: MI300X", "`images`"),
        ("\n\n// needs: not wgmma", "exclude-gpus"),
        ("\n\n// needs: !wgmma", "exclude-gpus"),
        ("\n\n// needs: wgmma, wants: tma", "a line each"),
        ("\n\n// Needs: FP8 tensor cores", "'fp8_mma'"),
        ("\n\n// needs: a 4090 or better", "'needs: sm_89'"),
        ("\n// needs:\n//   wgmma", "Start this line with 'needs:'"),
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
        ("needs: wgmma (and tma)", "remark"),
        ("needs:", "feature"),
    ],
)
def test_with_the_prefix_an_unknown_word_is_an_error(line, words):
    with pytest.raises(ArchbuildError, match=r"^k\.cu:2: ") as refusal:
        declared(f"\n// archbuild: {line}")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "targets", "images", "warnings"),
    [
        ("#ifdef USE_ROCM\n// needs: mfma\n#endif", "8.0", "", {"unknown-declaration"}),
        ("#ifdef FAST\n// needs: wgmma\n#endif", "8.0;9.0", "sm_90a", set()),
        ("#ifndef K_H\n#define K_H\n// needs: wgmma\n#endif", "8.0", "", set()),
        ("// needs: wgmma\n#ifdef FAST\n// needs: tma\n#endif", "8.0", "", set()),
        ("// needs: wgmma, tcgen05", "9.0;10.0", "", {"impossible-needs"}),
        ("// needs: wgmma, mfma", "8.0", "", {"impossible-needs"}),
        ("// needs: mfma", "8.0", "", set()),
    ],
)
def test_a_file_that_its_declarations_may_leave_without_an_image(tmp_path, source, targets, images, warnings):
    plan = plan_one(tmp_path, targets, source=source)
    assert (" ".join(plan.sources["k.cu"].images), codes(plan, "warning")) == (images, warnings)


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("x = a // b\n# needs: tma (Hopper)", ["tma"]),
        ("# C:\\\n## needs: tma", ["tma"]),
        ('"""\n# needs: tma\n"""\ns = "# needs: tma"', []),
        ("x = 1\n// needs: tma", []),
    ],
)
def test_a_comment_in_mojo(text, needs):
    found = read_declarations(text, "k.mojo", BUILTIN_FEATURES)
    assert ([feature.name for feature in found.needs], found.diagnostics) == (needs, ())


def test_a_sentence_beside_a_real_declaration_fails_no_strict_build(tmp_path):
    plan = plan_one(tmp_path, "9.0", source="// needs: wgmma\n// Requires sm_90a.", strict=True)
    assert (plan.ok, codes(plan, "note")) == (True, {"unknown-declaration"})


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


@given(CODE.map("".join))
def test_a_comment_reads_the_same_when_the_lexer_skips_to_it(before):
    text = f"\n{before}\n// needs: tma"
    wanted = text.rindex("needs")
    assert list(comment_lines(text, [wanted])) == list(comment_lines(text, [0, wanted]))
