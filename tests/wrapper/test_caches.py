"""A cache hit is the object that the compiler would have made, however the cache came in."""

import os
import re
import shutil
import sys
import time
from itertools import product

import pytest
from support import binaries, toolchains
from support.caches import started_cache
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject
from support.hip import HEADER
from support.projects import run, script, write
from support.wrapper import OneSource, per_gpu

WORDS = ("OLDQ", "NEWQ")
IN_HEADER = '#ifdef __gfx90a__\n#include "gpu.h"\n#else\n#define VALUE 1\n#endif\n'
IN_HEADER += "__global__ void k(int *v) { *v = VALUE; }\n"


def value(word):
    return f"#define VALUE {int.from_bytes(word.encode(), 'little')}\n"


@pytest.fixture
def ccache():
    with started_cache("ccache") as started:
        yield started


@pytest.mark.parametrize("way", ["link on PATH", "script"])
def test_ccache_behind_the_compilers_name(tmp_path, ccache, way):
    nvcc = toolchains.nvcc("13.0")
    links = tmp_path / "links"
    links.mkdir()
    if way == "script":
        script(links / "nvcc", f'exec {ccache.program} {nvcc} "$@"')
    else:
        for name in ("nvcc", "gcc"):
            (links / name).symlink_to(ccache.program)
    environ = ccache.env | {"PATH": f"{links}:{nvcc.parent}:{os.environ['PATH']}"}
    project = OneSource(tmp_path / "a project", {"k.cu": per_gpu("OLDQ")}, compiler="nvcc", env=environ)
    for word, hits in (("OLDQ", 0), ("NEWQ", 0), ("OLDQ", 1)):
        write(project.root, {"k.cu": per_gpu(word)})
        project.compile()
        assert (project.stored_words(*WORDS), ccache.hits_and_misses()[0]) == ([word], hits)


def test_a_poisoned_cache_a_hidden_header_and_the_users_own_prefix(tmp_path, ccache):
    source = "#include <v.h>\n" + per_gpu("OLDQ").replace(value("OLDQ").split()[-1], "VALUE")
    project = OneSource(tmp_path / "p", {"k.cu": source, "inc/v.h": value("OLDQ"), "first/x": ""}, env=ccache.env)
    options = ("-Ifirst", "-Iinc")
    project.compile(*options)
    # ccache by itself takes the edit for no change, and stores the old object under the new text.
    for word in WORDS:
        write(project.root, {"inc/v.h": value(word)})
        os.utime(project.root / "inc/v.h", (10**9, 10**9))
        environ = ccache.env | {"CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime"}
        run(ccache.program, *project.record["arguments"], cwd=project.root, env=environ)
    assert project.stored_words(*WORDS) == ["OLDQ"]

    prefix = script(tmp_path / "distcc", f'touch {tmp_path}/started; exec "$@"')
    write(ccache.env["CCACHE_DIR"], {"ccache.conf": f"prefix_command = {prefix}\ndirect_mode = false\n"})
    project.afresh(*options, launcher=[ccache.program])
    assert (project.stored_words(*WORDS), (tmp_path / "started").exists()) == (["NEWQ"], True)

    write(project.root, {"first/v.h": value("OLDQ")})
    project.compile(*options, launcher=[ccache.program])
    assert project.stored_words(*WORDS) == ["OLDQ"]


def test_a_macro_that_a_source_cannot_see_costs_no_hit(tmp_path, ccache):
    project = OneSource(tmp_path, {"k.cu": per_gpu("OLDQ"), "other.cu": ""}, "8.6", env=ccache.env)
    project.compile(launcher=[ccache.program])
    write(tmp_path, {"other.cu": "// needs: cp_async"})
    project.afresh(launcher=[ccache.program])
    assert ccache.hits_and_misses() == (1, 1)


@pytest.mark.parametrize("name", ["ccache", pytest.param("sccache", marks=pytest.mark.slow)])
def test_a_header_that_only_amd_gpus_include(tmp_path, name):
    environ = toolchains.new_clang_for_hip()
    options = ("-x", "hip", *environ["HIPFLAGS"].split())
    with started_cache(name) as cache:
        files = {"k.hip": HEADER + IN_HEADER, "gpu.h": ""}
        project = OneSource(tmp_path, files, "gfx908;gfx90a", compiler=environ["HIPCXX"], env=environ | cache.env)
        for word, hits in (("OLDQ", 0), ("NEWQ", 0), ("OLDQ", 1), ("NEWQ", 1)):
            write(tmp_path, {"gpu.h": value(word)})
            project.compile(*options, launcher=[cache.program])
            assert (project.stored_words(*WORDS), cache.hits_and_misses()[0]) == ([word], hits)


OTHER_WAYS_TO_SCCACHE = ("link", "script as launcher", "script as compiler")


@pytest.mark.parametrize(
    ("source", "way"),
    [
        *product(("k.cpp", "k.hip", "k.cu"), ["launcher"]),
        *product(["k.cpp"], OTHER_WAYS_TO_SCCACHE),
        *(pytest.param("k.hip", way, marks=pytest.mark.slow) for way in OTHER_WAYS_TO_SCCACHE),
    ],
)
def test_sccache_and_a_new_header_that_hides_an_old_one(tmp_path, source, way):
    if source == "k.cu":
        environ, other, target = {"CUDA_HOME": toolchains.cuda_home("13.0")}, "gpu.cu", "8.6"
    else:
        environ, other, target = toolchains.new_clang_for_hip() | {"ARCHBUILD_PLATFORM": "hip"}, "gpu.hip", "gfx90a"
    environ["CXX"] = toolchains.program("g++")
    variable = "HIPCXX" if source == "k.hip" else "CXX"
    files = {source: "#include <v.h>\nconst char *word() { return WORD; }\n", "first/x": "", other: ""}
    extension = f"ext_modules=[Extension('ext', ['{source}', '{other}'], include_dirs=['first', 'inc'])]"
    with started_cache("sccache") as cache:
        compiler = environ[variable]
        disguise = tmp_path / os.path.basename(compiler)
        if way == "launcher":
            environ["ARCHBUILD_LAUNCHER"] = cache.program
        elif way == "script as launcher":
            environ["ARCHBUILD_LAUNCHER"] = script(tmp_path / "cache", f'exec {cache.program} "$@"')
        elif way == "link":
            disguise.symlink_to(cache.program)
            environ[variable] = disguise
        else:
            environ[variable] = script(disguise, f'exec {cache.program} {compiler} "$@"')
        project = SetuptoolsProject(tmp_path / "p", extension, files, {"targets": target}, env=environ | cache.env)

        # The second edit changes no text, so only the third shows whether the new header is watched.
        for header, word in (("inc", "OLDQ"), ("first", "OLDQ"), ("first", "NEWQ")):
            write(project.root, {f"{header}/v.h": f'#define WORD "{word}"\n'})
            # sccache does not use its direct mode while a file is new.
            time.sleep(1)
            project.build()
            assert re.findall("|".join(WORDS), project.library().read_text("latin-1")) == [word]


def test_an_unknown_cache_is_not_trusted_with_hip(tmp_path):
    """The script is a mock of a cache that sees only the source."""
    environ = toolchains.new_clang_for_hip()
    store = 'for each; do [ "$last" = -MF ] && list=$each; last=$each; done\n'
    store += (
        'if [ -e kept.o ]; then cp kept.o k.o; cp kept.d "$list"; else "$@" && cp k.o kept.o && cp "$list" kept.d; fi'
    )
    environ |= {"ARCHBUILD_LAUNCHER": script(tmp_path / "cache", store)}
    project = OneSource(tmp_path, {"k.hip": HEADER + IN_HEADER}, "gfx90a", compiler=environ["HIPCXX"], env=environ)
    for word in WORDS:
        write(tmp_path, {"gpu.h": value(word)})
        said = project.compile("-x", "hip", *environ["HIPFLAGS"].split()).stderr
    assert project.stored_words(*WORDS) == ["NEWQ"]
    assert "note[cache-bypassed]" in said


def test_an_sccache_that_hashes_one_pass_is_bypassed_and_that_is_said_once(tmp_path):
    files = {"a.cu": per_gpu("OLDQ"), "b.cu": "int b;"}
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['a.cu', 'b.cu'])]", files, {"targets": "8.6"})
    environ = {"ARCHBUILD_LAUNCHER": toolchains.unsound_sccache(), "SCCACHE_DIR": tmp_path / "cache"}
    output = project.build(env=environ | {"ARCHBUILD_STRICT": 1})
    assert output.count("note[cache-bypassed]") == 1
    assert not (tmp_path / "cache").exists()


def stores(library, word):
    return hex(int.from_bytes(word.encode(), "little")) in binaries.cuobjdump(library, "-sass")


def test_both_of_cmakes_launchers(tmp_path, ccache):
    lists = f"""
        add_library(new SHARED k.cu)
        set_property(TARGET new PROPERTY CUDA_COMPILER_LAUNCHER "$<1:{ccache.program}>")
        add_subdirectory(old)
        archbuild_apply(new old)
    """
    files = {"k.cu": per_gpu("OLDQ"), "old/CMakeLists.txt": "add_library(old SHARED ../k.cu)\n"}
    files["old/CMakeLists.txt"] += f"set_property(DIRECTORY PROPERTY RULE_LAUNCH_COMPILE {ccache.program})"
    project = CMakeProject(tmp_path / "p", lists, files, {"targets": "8.0;8.6"})
    project.env |= ccache.env
    project.configure()
    for word in (*WORDS, "OLDQ"):
        write(project.root, {"k.cu": per_gpu(word)})
        ccache.hits_and_misses()
        project.build(install=False)
        assert [stores(project.library(name), word) for name in ("new", "old")] == [True, True]
    assert ccache.hits_and_misses() == (2, 0)


def test_the_ccache_that_torch_takes_unasked_in_a_jit_build(tmp_path, ccache, with_torch):
    load = "from archbuild.hooks.torch import load\n"
    load += "load('k', ['k.cu'], build_directory='out', is_python_module=False)"
    environ = with_torch | ccache.env | {"TORCH_NO_COMPILER_WRAPPER": "", "ARCHBUILD_TARGETS": "8.0;8.6"}
    for word in WORDS:
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        write(tmp_path, {"k.cu": per_gpu(word), "out/keep": ""})
        run(sys.executable, "-c", load, cwd=tmp_path, env=environ)
        assert stores(tmp_path / "out/k.so", word)
    assert ccache.hits_and_misses() == (0, 2)
