"""The option parser, with no compiler."""

import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import codes, message, plan_one
from support.projects import write

from archbuild.compilers.flags import options_without_paths
from archbuild.compilers.nvcc import Nvcc
from archbuild.compilers.options import Role
from archbuild.compilers.request import Setup
from archbuild.compilers.splitting import split_as_nvcc, split_as_shell
from archbuild.compilers.syntax import CLANG, NVCC
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import Release
from archbuild.model.build import BuildSystem


def values(syntax, text, role):
    return [option.value for option in syntax.parse(shlex.split(text)).find(role)]


@pytest.mark.parametrize(
    ("syntax", "text", "role", "expected"),
    [
        (NVCC, "-ccbin a -ccbin=b --compiler-bindir c --compiler-bindir=d", Role.HOST_COMPILER, "a b c d"),
        (NVCC, "-Ia -I b -I=c --include-path d --include-path=e", Role.INCLUDE_DIR, "a b c d e"),
        (NVCC, "-isystem/a -isystem /b -isystem=/c --system-include /d", Role.SYSTEM_INCLUDE_DIR, "/a /b /c /d"),
        (NVCC, "-DA=1 -D B=2 --define-macro=C=3", Role.DEFINE, "A=1 B=2 C=3"),
        (NVCC, "-t4 -t 5 --threads 6 --threads=7", Role.THREADS, "4 5 6 7"),
        (NVCC, "-arch sm_80 -gencode=arch=a,code=b --gpu-code c", Role.ARCHITECTURE, "sm_80 arch=a,code=b c"),
        (CLANG, "--offload-arch=gfx90a --amdgpu-target=gfx942", Role.ARCHITECTURE, "gfx90a gfx942"),
        (CLANG, "-isystem-after /a -isystem /b", Role.SYSTEM_INCLUDE_DIR, "/b"),
        (CLANG, "-include-pch a.pch -include b.h", Role.PRE_INCLUDE, "b.h"),
        (CLANG, "-O2 -O a.c", Role.INPUT, "a.c"),
    ],
)
def test_every_spelling_of_an_option(syntax, text, role, expected):
    assert values(syntax, text, role) == expected.split()


@pytest.mark.parametrize(
    ("syntax", "text", "role"),
    [
        (NVCC, "-Xptxas -O3", Role.OPTIMISATION),
        (NVCC, "--ptxas-options -O3 -Xcicc -O1 -Ofc max", Role.OPTIMISATION),
        (NVCC, "-Xcompiler -std=c++17", Role.STANDARD),
        (NVCC, "-Xcompiler -arch -Xlinker -arch -DX=-arch -archiver -arbin -arch", Role.ARCHITECTURE),
        (NVCC, "-Xnvlink -dlto", Role.LINK_TIME_OPTIMISATION),
        (NVCC, "-time t.csv -target-dir x", Role.THREADS),
        (NVCC, "-DNOTE=-ccbin -Xlinker -ccbin", Role.HOST_COMPILER),
        (CLANG, "-Xarch_device -O1 -Xarch_gfx90a -O2 -mllvm -O3 -Xclang -O0", Role.OPTIMISATION),
        (CLANG, "-Xlinker -o -MF -o", Role.OUTPUT),
    ],
)
def test_a_value_is_no_option(syntax, text, role):
    assert values(syntax, text, role) == []


@pytest.mark.parametrize(
    ("syntax", "text", "relocatable"),
    [
        (NVCC, "-rdc true", True),
        (NVCC, "-dc", True),
        (NVCC, "--relocatable-device-code=true -rdc=false", False),
        (NVCC, "-Xlinker -dc", False),
        (CLANG, "-fno-gpu-rdc -fgpu-rdc", True),
        (CLANG, "-fgpu-rdc -fno-gpu-rdc", False),
    ],
)
def test_the_last_argument_on_relocatable_code_counts(syntax, text, relocatable):
    assert syntax.parse(text.split()).relocatable == relocatable


PIECES = st.sampled_from(["-I", "-D", "-O", "-o", "-ccbin", "-Xptxas", "-Xarch_", "-isystem", "=", "a", "-", " ", '"'])


@given(st.sampled_from([NVCC, CLANG]), st.lists(st.lists(PIECES, max_size=3).map("".join)))
def test_no_argument_is_lost_or_changed(syntax, arguments):
    assert syntax.parse(arguments).arguments == arguments


def test_options_files_are_read_even_if_they_name_themselves(tmp_path):
    write(tmp_path, {"outer": "-optf inner -optf outer", "inner": '-ccbin "my g++"', "for_clang": "-fgpu-rdc"})
    options = NVCC.parse(["--options-file", "outer", "-optf", "missing"], tmp_path)
    assert options.last(Role.HOST_COMPILER).path == "my g++"
    assert options.arguments == ["--options-file", "outer", "-optf", "missing"]
    assert CLANG.parse(["@for_clang"], tmp_path).relocatable


@pytest.mark.parametrize(
    ("platform", "text", "arguments"),
    [
        ("cuda", "-DA -DB", ["-DA", "-DB"]),
        ("cuda", "  --use_fast_math\t-O3 ", ["--use_fast_math", "-O3"]),
        ("cuda", "-Xptxas -O3", ["-Xptxas", "-O3"]),
        ("cuda", "-maxrregcount 64 -ccbin g++-12", ["-maxrregcount", "64", "-ccbin", "g++-12"]),
        ("cuda", '-DTEXT="a -b" -DC', ['-DTEXT="a -b"', "-DC"]),
        ("cuda", "-DSUM=1 + 2 -DLESS=3 -1", ["-DSUM=1 + 2", "-DLESS=3 -1"]),
        ("cuda", r"-IC:\Program Files\inc -DB", [r"-IC:\Program Files\inc", "-DB"]),
        (
            "hip",
            "-include my.h -mllvm -amdgpu-early-inline-all",
            ["-include", "my.h", "-mllvm", "-amdgpu-early-inline-all"],
        ),
    ],
)
def test_a_string_of_flags(platform, text, arguments):
    assert {"cuda": NVCC, "hip": CLANG}[platform].split(text) == arguments


@pytest.mark.parametrize("flags", ["-DA -DB", ["-DA", "-DB"], {"cuda": "-DA -DB", "hip": "-DC"}])
def test_each_form_of_flags_reaches_the_plan(tmp_path, flags):
    assert plan_one(tmp_path, "8.0", group={"flags": flags}).sources["k.cu"].flags[1:] == ("-DA", "-DB")


def test_an_item_of_a_list_is_never_split(tmp_path):
    assert plan_one(tmp_path, "8.0", group={"flags": {"cuda": ["-DA -DB"]}}).sources["k.cu"].flags[1:] == ("-DA -DB",)


@pytest.mark.parametrize(
    ("split", "text", "arguments"),
    [
        (split_as_shell, """-I"my inc" -DA='b c'""", ("-Imy inc", "-DA=b c")),
        # On Windows, a backslash before a space ends a directory's name.
        (split_as_shell, r"-Ia\ b", ("-Ia\\", "b") if sys.platform == "win32" else ("-Ia b",)),
        (split_as_shell, r"-IC:\cuda\include -DNAME=\"x\"", (r"-IC:\cuda\include", '-DNAME="x"')),
        (split_as_shell, "-DOPEN=it's -O2", ("-DOPEN=it's", "-O2")),
        (split_as_nvcc, r'-DNAME="a b" -IC:\inc', ('-DNAME="a b"', r"-IC:\inc")),
        (split_as_nvcc, '-ccbin "/my tools/g++"', ("-ccbin", "/my tools/g++")),
    ],
)
def test_quotes_and_backslashes_in_variables(split, text, arguments):
    assert split(text) == arguments


@pytest.mark.parametrize(
    ("given_arguments", "public"),
    [
        (["-isystem/home/me/inc"], ["-isystem<path>"]),
        (["-isystem", "/home/me/my inc", "-Iinc"], ["-isystem", "<path>", "-Iinc"]),
        ([r"-IC:\Users\me"], ["-I<path>"]),
        (["-Xcompiler=-Wall,-isystem/home/me"], ["-Xcompiler=-Wall,-isystem<path>"]),
        (['-DDATA="/home/me"', "-DHALF=1/2"], ['-DDATA="<path>"', "-DHALF=1/2"]),
        (["-fplugin=/home/me/p.so", "-B/home/me"], ["-fplugin=<path>", "-B<path>"]),
    ],
)
@pytest.mark.parametrize("platform", ["cuda", "hip"])
def test_no_absolute_path_is_left_for_the_manifest(platform, given_arguments, public):
    assert options_without_paths(given_arguments, platform) == public


def test_only_a_real_architecture_option_is_stray(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Xlinker -arch -DX=-gencode")
    assert codes(plan_one(tmp_path, "8.0"), "warning") == set()
    monkeypatch.setenv("CUDAFLAGS", "-O2 --gpu-architecture sm_90")
    assert "CUDAFLAGS holds --gpu-architecture sm_90" in message(plan_one(tmp_path, "8.0"), "stray-arch-flag")


@pytest.mark.parametrize("option", ["-dlto", "--dlink-time-opt", "-lto"])
def test_link_time_optimisation_is_refused_with_the_reason(tmp_path, option):
    with pytest.raises(ArchbuildError, match=f"(?s)holds {option}, .*nvcc refuses that.*-rdc=true"):
        plan_one(tmp_path, "8.0", group={"flags": {"cuda": ["-rdc=true", option]}})


def test_what_another_tool_adds_to_a_command_does_not_override_the_user(tmp_path):
    write(tmp_path, {"mine": "-ccbin mine++"})
    given_arguments = ["-optf", str(tmp_path / "mine"), "-rdc=true"]
    command = ["nvcc", "-DTHEIRS", "-c", "k.cu", "-o", "k.o", *given_arguments, "-ccbin", "theirs++", "-rdc=false"]
    nvcc = Nvcc.from_data(Release(13, 0), Setup.under(BuildSystem.TORCH, {}))
    options = nvcc.options_in(command, "k.cu", given_arguments)
    assert options == ["-DTHEIRS", *given_arguments]
    assert nvcc.host_compiler(options).program == "mine++"
