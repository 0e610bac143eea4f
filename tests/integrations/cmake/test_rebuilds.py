"""Under Ninja, a build compiles no more than what has changed, and no more at once than the machine can take."""

import json
import re
import sys

from support.cmake import CMakeProject
from support.projects import kernel, run, write

SETTINGS = {"targets": "8.6"}
REPORTS = "int {name}() {{\n#if {condition}\n  return 1;\n#endif\n  return 0;\n}}\n"
MAIN = '#include <cstdio>\nint in_header(), pasted(), hidden();\nextern "C" int in_c();\n'
MAIN += 'int main() { printf("%d%d%d%d", in_header(), pasted(), hidden(), in_c()); }\n'
FILES = {
    "late.cu": kernel("late"),
    "other.cu": kernel("other"),
    "main.cpp": MAIN,
    "inc/header.h": REPORTS.format(name="in_header", condition="ARCHBUILD_HAVE_LATE"),
    "inc/hidden.h": REPORTS.format(name="hidden", condition="ARCHBUILD_HAVE_LATE"),
    "header.cpp": "#include <header.h>\n",
    "hidden.cpp": "#define NAME <hidden.h>\n#include NAME\n",
    "pasted.cpp": "#define HAVE(x) ARCHBUILD_HAVE_##x\n" + REPORTS.format(name="pasted", condition="HAVE(LATE)"),
    "plain.c": REPORTS.format(name="in_c", condition="ARCHBUILD_HAVE_LATE"),
}


def test_a_new_declaration_compiles_only_the_files_that_can_see_it(tmp_path):
    sources = [name for name in FILES if not name.endswith(".h")]
    lists = f"enable_language(C)\nadd_executable(m {' '.join(sources)})\n"
    lists += "target_include_directories(m PRIVATE inc)\narchbuild_apply(m)\n"
    project = CMakeProject(tmp_path / "p", lists, FILES, SETTINGS)
    project.configure()
    project.build(install=False)
    assert run(project.out / "m").stdout == "0000"

    for declaration, printed in (("needs: cp_async", "1111"), ("", "0000")):
        write(project.root, {"late.cu": kernel("late", declaration)})
        compiled = set(re.findall(r"object CMakeFiles/m.dir/(\S+)\.o", project.build(install=False)))
        assert compiled == set(sources) - {"other.cu", "main.cpp"}
        assert run(project.out / "m").stdout == printed


def test_headers_that_are_read_first_see_the_macros(tmp_path):
    lists = """
        add_library(forced SHARED k.cu a.cpp)
        target_compile_options(forced PRIVATE "SHELL:-include ${CMAKE_SOURCE_DIR}/first.h")
        add_library(precompiled SHARED b.cpp)
        target_precompile_headers(precompiled PRIVATE first.h)
        archbuild_apply(forced precompiled)
    """
    files = {"k.cu": kernel("k", "needs: cp_async"), "a.cpp": "int a = seen;", "b.cpp": "int b = seen;"}
    files["first.h"] = "#pragma once\n#if ARCHBUILD_HAVE_K\nenum { seen };\n#endif\n"
    project = CMakeProject(tmp_path / "p", lists, files, SETTINGS)
    project.configure()
    assert "precompiled" in project.build(install=False)


def test_a_command_does_not_grow_with_the_declaring_files(tmp_path):
    files = {f"a_long_name_for_a_subdir/kernel_{n}.cu": kernel(f"k{n}", "needs: cp_async") for n in range(2000)}
    files["host.cpp"] = 'static_assert(ARCHBUILD_HAVE_A_LONG_NAME_FOR_A_SUBDIR_KERNEL_1999 == 1, "");\n'
    lists = "file(GLOB sources */*.cu)\nadd_library(k SHARED host.cpp ${sources})\narchbuild_apply(k)\n"
    project = CMakeProject(tmp_path / "p", lists, files, SETTINGS)
    project.configure()
    entries = json.loads((project.out / "compile_commands.json").read_text())
    assert max(len(entry["command"]) for entry in entries) < 1500
    for entry in entries[:2]:
        run("sh", "-c", entry["command"], cwd=project.out)


def test_the_pool(tmp_path):
    lists = """
        set(CMAKE_JOB_POOLS theirs=7)
        add_library(ours SHARED a.cu)
        add_library(own_pool SHARED b.cu)
        set_property(TARGET own_pool PROPERTY JOB_POOL_COMPILE theirs)
        target_compile_options(ours PRIVATE ${OPTIONS})
        archbuild_apply(ours own_pool)
    """
    project = CMakeProject(
        tmp_path / "p", lists, {"a.cu": kernel("a"), "b.cu": kernel("b")}, {"targets": "8.0;8.6;9.0"}
    )

    def schedule():
        """Each pool's depth, and each source's pool and threads, as Ninja has them."""
        depths = dict(re.findall(r"pool (\w+)\n  depth = (\d+)", (project.out / "CMakeFiles/rules.ninja").read_text()))
        edges = re.findall(r"(?m)^build \S+/(\w\.cu)\.o:.*\n((?:  .*\n)+)", (project.out / "build.ninja").read_text())
        # The wrapper gives the pool's threads to the compiles that are marked for it.
        threads = json.loads((project.out / "archbuild/wrapper/settings.json").read_text())["pool_options"]
        edges = [(name, variables.replace(",pooled", f" {threads}")) for name, variables in edges]
        return depths, {name: sorted(re.findall(r"(?:--threads=|pool = )(\w+)", text)) for name, text in edges}

    project.configure(env={"MAX_JOBS": 3})
    limited = ({"theirs": "7", "archbuild": "1"}, {"a.cu": ["3", "archbuild"], "b.cu": ["theirs"]})
    assert schedule() == limited
    # Ninja configures again from a shell without the variable.
    write(project.root, {"a.cu": kernel("again")})
    run(project.cmake, "--build", project.out, "--target", "build.ninja", env=project.env)
    assert schedule() == limited

    project.configure(env={"MAX_JOBS": 1})
    assert schedule()[1]["a.cu"] == ["archbuild"]
    project.configure("-DOPTIONS=--threads=5", env={"MAX_JOBS": 4})
    assert schedule() == ({"theirs": "7", "archbuild": "4"}, {"a.cu": ["5", "archbuild"], "b.cu": ["theirs"]})


def test_a_link_does_not_wait_for_the_planner_to_load_nor_an_install_for_the_audit():
    def loaded_by(modules):
        return run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout.split()

    assert "archbuild.audit.link" not in loaded_by("archbuild.integrations.cmake.after_build")
    loaded = loaded_by("archbuild.integrations.cmake.after_build, archbuild.audit.link")
    assert not [name for name in loaded if name.startswith(("archbuild.planning", "archbuild.pipeline", "elftools"))]
