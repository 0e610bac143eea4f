"""An object is made again when anything that its compile has read changes, and only then."""

import os
import shutil

import pytest
from support import toolchains
from support.caches import started_cache
from support.extensions import SetuptoolsProject, compiled
from support.projects import kernel, on_posix_alone, run, script, write
from support.wrapper import OneSource

from archbuild.wrapper.inputs import Depfile

ASK = "import ctypes, ext; print(ctypes.CDLL(ext.__file__).answer())"
ANSWER = 'extern "C" int answer() { return ANSWER; }\n'


def project_with(root, files, more="", **settings):
    sources = ["module.cpp", *(name for name in files if name.endswith((".cpp", ".cu")))]
    arguments = f"ext_modules=[Extension('ext', {sources}, {more})]"
    return SetuptoolsProject(root, arguments, files, {"targets": "8.6", **settings})


def test_a_macro_rebuilds_the_files_that_name_it_and_no_others(tmp_path):
    files = {f"{name}.cu": "" for name in ("one", "two")}
    files |= {f"sees_{name}.cpp": f"#if ARCHBUILD_HAVE_{name.upper()}\n#endif\n" for name in ("one", "two")}
    files["computed.cpp"] = "#define STD(name) <name>\n#include STD(cstdint)\n"
    files["asks.cpp"] = f"#include <elsewhere.h>\n{ANSWER}"
    write(tmp_path, {"far/elsewhere.h": "#if ARCHBUILD_HAVE_ONE\n#define ANSWER 1\n#else\n#define ANSWER 0\n#endif\n"})
    project = project_with(tmp_path / "p", files)
    project.env["CPPFLAGS"] = f"-I{tmp_path}/far"
    project.build()
    write(project.root, {"one.cu": "// needs: cp_async"})
    assert sorted(compiled(project.build())) == ["asks.cpp", "one.cu", "sees_one.cpp"]
    assert project.evaluate(ASK) == "1"


def test_changes_that_no_date_shows(tmp_path):
    files = {
        "k.cu": "",
        "asks.cpp": f'#include <v.h>\n#if __has_include("maybe.h")\n#define ANSWER 5\n#endif\n{ANSWER}',
    }
    write(tmp_path, {f"{name}/v.h": f"#define ANSWER {number}" for name, number in (("a", 1), ("b", 2))})
    project = project_with(tmp_path / "p", {**files, "first/other.h": ""}, "include_dirs=['first']")

    def rebuilt_with(answer):
        assert "asks.cpp" in compiled(project.build())
        assert project.evaluate(ASK) == str(answer)

    project.env["CPATH"] = tmp_path / "a"
    rebuilt_with(1)
    project.env["CPATH"] = tmp_path / "b"
    rebuilt_with(2)

    before = (tmp_path / "b/v.h").stat().st_mtime_ns
    write(tmp_path, {"b/v.h": "#define ANSWER 3"})
    os.utime(tmp_path / "b/v.h", ns=(before, before))
    rebuilt_with(3)

    write(project.root, {"first/v.h": "#define ANSWER 4"})
    rebuilt_with(4)
    write(project.root, {"maybe.h": ""})
    rebuilt_with(5)

    write(project.root, {"first/unrelated.h": ""})
    assert compiled(project.build()) == []


def test_a_copy_of_a_built_tree_does_not_go_by_the_originals_files(tmp_path):
    asks = f"#if ARCHBUILD_HAVE_K\n#define ANSWER 1\n#else\n#define ANSWER 0\n#endif\n{ANSWER}"
    project = project_with(tmp_path / "p", {"k.cu": "", "asks.cpp": asks})
    project.build()
    original, project.root = project.root, shutil.copytree(project.root, tmp_path / "copy", symlinks=True)
    write(project.root, {"k.cu": "// needs: cp_async"})
    project.build()
    assert project.evaluate(ASK) == "1"
    assert list(original.rglob("asks.cpp.o"))


def test_a_header_that_is_edited_while_it_is_compiled(tmp_path):
    editor = script(tmp_path / "editor", '"$@" && if [ -e once ]; then rm once; echo "#define ANSWER 2" >v.h; fi')
    project = project_with(tmp_path / "p", {"asks.cu": f'#include "v.h"\n{ANSWER}', "v.h": "#define ANSWER 1"})
    project.env |= {"CMAKE_CUDA_COMPILER_LAUNCHER": editor}
    write(project.root, {"once": ""})
    for answer in ("1", "2"):
        project.build()
        assert project.evaluate(ASK) == answer


@pytest.mark.parametrize("compiler", ["hipcc", "clang for CUDA"])
def test_a_header_that_only_one_gpus_pass_includes(tmp_path, compiler):
    if compiler == "hipcc":
        name, targets, condition, options = "k.hip", "gfx908;gfx90a", "defined(__gfx90a__)", ()
        program, environ = toolchains.program("hipcc"), {}
    else:
        environ = toolchains.cuda_for_clang(tmp_path / "cuda")
        name, targets, condition = "k.cu", "8.0;8.6", "__CUDA_ARCH__ == 860"
        program, options = environ["CUDACXX"], (f"--cuda-path={environ['CUDA_HOME']}",)
    files = {name: f'#if {condition}\n#include "gpu only.h"\n#endif\n', "gpu only.h": ""}
    project = OneSource(tmp_path / "p", files, targets, compiler=program, env=environ)
    project.compile(*options, "-MD", "-MF", "k.d")
    assert r"gpu\ only.h" in (project.root / "k.d").read_text()
    write(project.root, {"gpu only.h": "#error it is compiled again"})
    assert "it is compiled again" in project.compile(*options, "-MD", "-MF", "k.d", ok=False).stderr


@on_posix_alone
def test_a_dependency_file_keeps_any_name(tmp_path):
    names = ["a b.h", "c#d.h", "e$f.h", "g:h.h", "\u00e9.h"]
    write(tmp_path, {"k.c": "".join(f'#include "{name}"\n' for name in names), **dict.fromkeys(names, "")})
    run("cc", "-MMD", "-MP", "-c", "k.c", cwd=tmp_path)
    read = Depfile.read(tmp_path / "k.d")
    assert read == (["k.c", *names], names)
    read.write(tmp_path / "again.d", "k.o")
    assert Depfile.read(tmp_path / "again.d") == read


def test_options_stay_text(tmp_path):
    """None of these may reach a shell unescaped, whether a group, the command or a variable brings it."""
    texts = {"A": "a$HOME.b", "B": "`touch ran`", "C": r"$(touch ran)\t", "D": "$HOME", "E": "$HOME"}
    source = "".join(f'const char *text_{name} = "<" {name} ">";\n' for name in texts) + kernel("k")
    flags = [f'-DA="{texts["A"]}"', r'-DE="\\$HOME"']
    project = OneSource(tmp_path, {"k.cu": source}, "8.6", flags=flags, env={"NVCC_APPEND_FLAGS": '-DD="$HOME"'})
    project.compile(f'-DB="{texts["B"]}"', "-D", f'C="{texts["C"]}"', "-Xcompiler=-DF=`true`;touch")
    content = project.object.read_bytes().decode("latin-1")
    assert [text for text in texts.values() if f"<{text}>".replace(r"\t", "\t") not in content] == []
    assert os.environ["HOME"] + ">" not in content
    assert not (tmp_path / "ran").exists()

    write(tmp_path, {"options": "-DG=$HOME"})
    assert "options holds -DG=$HOME" in project.compile("--options-file", "options", ok=False).stderr


@pytest.mark.parametrize(
    ("options", "environ"),
    [
        (("--options-file", "my options"), {}),
        ((), {"NVCC_APPEND_FLAGS": "-optf outer"}),
        (("-Xcompiler=-Wall,@options",), {}),
    ],
)
def test_a_file_that_an_option_names(tmp_path, options, environ):
    files = {"k.cu": "__global__ void k(int *v) { *v = VALUE; }\n", "outer": "-optf options"}
    with started_cache("ccache") as cache:
        project = OneSource(tmp_path, files, "8.6", env=cache.env | environ)
        for word in ("OLDQ", "NEWQ"):
            macro = f"-DVALUE={int.from_bytes(word.encode(), 'little')}"
            write(tmp_path, {"my options": macro, "options": macro})
            project.compile(*options, "-MD", launcher=[cache.program])
            assert project.stored_words("OLDQ", "NEWQ") == [word]
        made = project.object.stat().st_mtime_ns
        project.compile(*options, "-MD", launcher=[cache.program])
    assert project.object.stat().st_mtime_ns == made
    assert any(path.endswith("options") for path in Depfile.read(tmp_path / "k.d").files)


@pytest.mark.parametrize("name", ["ccache", "sccache"])
def test_a_file_that_the_assembler_embeds(tmp_path, name):
    source = f'asm(".section .rodata\\n.incbin \\"{tmp_path}/blob\\"\\n.previous");\n{kernel("k")}'
    with started_cache(name) as cache:
        project = OneSource(tmp_path, {"k.cu": source}, "8.6", env=cache.env)
        for text in ("the first blob", "the second blob"):
            write(tmp_path, {"blob": text})
            said = project.compile(launcher=[cache.program]).stderr
            assert text.encode() in project.object.read_bytes()
    assert "note[cache-bypassed]" in said
