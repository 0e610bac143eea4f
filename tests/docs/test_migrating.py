"""Runs the examples of the guides to porting as they stand there."""

import json
import os
import re
import sys

import pytest
from support import binaries, mocks, toolchains
from support.cmake import CMakeProject
from support.extensions import SetuptoolsProject, library_in
from support.projects import REPOSITORY, UTF8_OUTPUT, archbuild, kernel, run, write

PAGES = [REPOSITORY / f"docs/{name}.md" for name in ("configuration", "setuptools", "migrating", "recipes")]
SECTIONS = dict(
    each for page in PAGES for each in re.findall(r"(?ms)^#+ (.*?)\n(.*?)(?=^##|\Z)", page.read_text("utf-8"))
)
FILES = {"csrc/plain.cu": kernel("plain"), "csrc/hopper.cu": kernel("hopper")}
EXPECTED = {"plain": {"sm_80", "sm_90"}, "hopper": {"sm_90a"}}
GROUPS = [
    pytest.param(text, toolkit, images, id=f"{title.partition(':')[0]}, {toolkit[:9]}")
    for title, text in SECTIONS.items()
    for toolkit, images in re.findall(r"(?m)^\| ((?:CUDA|clang) \d[^|]*) \| `([^|]*)` \|$", text)
]
ROWS = re.compile(r"(?m)^\| CUDA ([\d.]+)(.*?) \| (.*?) \| (.*?) \| (.*?) \|$")
WHOLE_PROJECTS = [title for title, text in SECTIONS.items() if ROWS.search(text)]


def block(text, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", text)[1]


TABLE = block(SECTIONS["From setup.py"], "toml")


@pytest.fixture
def on_path():
    nvcc = toolchains.linkable_nvcc("13.0")
    return {"CUDACXX": nvcc, "PATH": f"{nvcc.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def test_every_group_is_covered():
    assert (len(GROUPS), len(WHOLE_PROJECTS)) == (9, 8)


@pytest.mark.parametrize(("text", "toolkit", "images"), GROUPS)
def test_a_real_projects_group(tmp_path, text, toolkit, images):
    table = block(text, "toml")
    name = re.search(r'sources = "(.*)"', table)[1]
    macro = re.search(r'define = "(.*)"', table)
    source = f"#if !{macro[1] if macro else 1}\n#error no macro\n#endif\n__attribute__((device)) int value = 1;"
    write(tmp_path, {"pyproject.toml": table, name: source})
    if toolkit.startswith("CUDA"):
        compiler, targets, options = toolchains.nvcc(toolkit[5:]), "7.5;8.0;8.6;9.0;10.0;12.0", []
    else:
        compiler, targets, options = (
            toolchains.program("clang++-22"),
            toolkit.split("`")[1],
            ["-xhip", "-nogpuinc", "-nogpulib"],
        )
    asked = ("--toolkit", compiler, "--targets", targets, "--strict")
    assert (
        json.loads(archbuild("plan", "--json", *asked, cwd=tmp_path).stdout)["sources"][name]["images"]
        == images.split()
    )
    run(
        compiler,
        *archbuild("flags", name, "--lines", *asked, cwd=tmp_path).stdout.splitlines(),
        *options,
        "-c",
        name,
        "-o",
        "k.o",
        cwd=tmp_path,
    )
    found = (
        {target for target, _ in binaries.amd_code(tmp_path / "k.o")} if options else binaries.images(tmp_path / "k.o")
    )
    assert found == set(images.split())


def test_the_worked_example(tmp_path, on_path):
    text = SECTIONS["A worked example"]
    names = ("attention_sm80", "attention_sm90", "combine")
    write(tmp_path, {"Makefile": block(text, "make"), **{f"{name}.cu": kernel(name) for name in names}})
    write(
        tmp_path, {"combine.cu": kernel("combine").replace("= 1", "= 1\n#ifdef __CUDA_ARCH_SPECIFIC__\n+ 1\n#endif\n")}
    )
    run(toolchains.program("bear"), "--output", "old.json", "--", "make", cwd=tmp_path, env=on_path)
    archbuild("init", "--against", "old.json", "--write", cwd=tmp_path, env=on_path)
    table = (tmp_path / "pyproject.toml").read_text("utf-8")
    assert table == block(text, "toml")

    write(tmp_path, {"pyproject.toml": table.rpartition("[tool.")[0]})
    shown = archbuild("plan", "--against", "old.json", cwd=tmp_path, env=on_path | UTF8_OUTPUT, ok=False).stdout
    assert block(text, "text") in shown
    for status in (1, 0):
        archbuild("compile", "nvcc", "-c", "combine.cu", "-o", "new.o", cwd=tmp_path, env=on_path)
        assert archbuild("diff", "--same-code", "combine.o", "new.o", cwd=tmp_path, ok=None).returncode == status
        write(tmp_path, {"pyproject.toml": table})


def test_from_setup_py(tmp_path, with_torch):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "setup.py": block(SECTIONS["From setup.py"], "python")})
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tmp_path, env=with_torch)
    assert binaries.images_by_kernel(next(tmp_path.glob("*.so")), *EXPECTED) == EXPECTED


def test_from_cuda_architectures(tmp_path, on_path):
    lists = block(SECTIONS["From CUDA_ARCHITECTURES"], "cmake")
    project = CMakeProject(tmp_path / "p", lists, FILES | {"pyproject.toml": TABLE}, {}, start="", env=on_path)
    project.configure()
    project.build()
    assert binaries.images_by_kernel(project.library("ext"), *EXPECTED) == EXPECTED


@pytest.mark.parametrize(
    ("release", "targets", "built"),
    [("12.8", "8.0", ["plain"]), ("13.0", "8.0", ["plain"]), ("13.0", "9.0", ["hopper", "plain"])],
)
def test_an_extension_that_may_be_left_out(tmp_path, release, targets, built):
    table = block(SECTIONS["Extensions that may be left out"], "toml")
    write(tmp_path, {**FILES, "pyproject.toml": f'[project]\nname = "demo"\nversion = "1"\n{table}'})
    environ = {"CUDA_HOME": toolchains.cuda_home(release), "ARCHBUILD_TARGETS": targets}
    run(
        sys.executable,
        "-c",
        "from setuptools import build_meta; build_meta.build_wheel('dist')",
        cwd=tmp_path,
        env=environ,
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert (
        sorted(file["path"].split(".")[0] for file in json.loads(archbuild("inspect", "--json", wheel).stdout)["files"])
        == built
    )
    assert ("H100 (9.0)" in archbuild("verify", wheel, "--require", "H100", ok=None).output) == (targets == "8.0")


@pytest.mark.parametrize("title", WHOLE_PROJECTS)
def test_a_whole_projects_table(tmp_path, title):
    """The RTX 4090 is a mock driver."""
    rows = ROWS.findall(SECTIONS[title])
    write(tmp_path, {"pyproject.toml": block(SECTIONS[title], "toml")} | {row[2]: "" for row in rows})
    for release, circumstances, name, images, macros in rows:
        environ = dict(re.findall(r"`(\w+)=(.*?)`", circumstances))
        if "RTX 4090" in circumstances:
            environ |= {"LD_LIBRARY_PATH": mocks.driver(tmp_path / "driver", [89]), "CUDA_VISIBLE_DEVICES": "0"}
        plan = json.loads(archbuild("plan", "--json", f"--toolkit=cuda-{release}", cwd=tmp_path, env=environ).stdout)
        planned = " ".join(plan["sources"][name]["images"]) if name in plan["sources"] else "not planned"
        own_macros = " ".join(macro for macro in plan["defines"] if not macro.startswith("ARCHBUILD_"))
        assert (planned or "not built", own_macros or "none") == (images, macros)


def test_choosing_a_kernel_in_python(tmp_path):
    text = SECTIONS["Choosing a kernel in Python"]
    files = FILES | {"pyproject.toml": block(text, "toml"), "sage/__init__.py": "", "ask.txt": block(text, "pycon")}
    arguments = f"packages=['sage'], ext_modules=[Extension('sage._C', {list(FILES)})]"
    SetuptoolsProject(tmp_path, arguments, files, {}).build()
    assert "3 passed" in run(sys.executable, "-m", "doctest", "-v", "ask.txt", cwd=tmp_path).stdout


@pytest.mark.slow
def test_compiling_on_first_use(tmp_path, with_torch):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE})
    code = block(SECTIONS["Compiling on first use"], "python")
    run(sys.executable, "-c", code, cwd=tmp_path, env=with_torch | {"TORCH_EXTENSIONS_DIR": tmp_path / "built"})
    assert binaries.images_by_kernel(tmp_path / "built/ext/ext.so", *EXPECTED) == EXPECTED


@pytest.mark.slow
def test_a_setup_py_that_runs_cmake(tmp_path, on_path):
    files = {
        "CMakeLists.txt": block(SECTIONS["From CUDA_ARCHITECTURES"], "cmake"),
        "setup.py": block(SECTIONS["A setup.py that runs CMake"], "python"),
    }
    write(tmp_path, {**FILES, **files, "pyproject.toml": TABLE})
    run(
        sys.executable, "-c", "from setuptools import build_meta as b; b.build_wheel('dist')", cwd=tmp_path, env=on_path
    )
    (wheel,) = tmp_path.glob("dist/*.whl")
    archbuild("verify", wheel)
    assert binaries.images_by_kernel(library_in(wheel, tmp_path / "unpacked"), *EXPECTED) == EXPECTED


def test_a_generator_that_reads_the_list(tmp_path):
    text = SECTIONS["vLLM: a generator that reads the list"]
    generator = "import os, sys; os.mkdir('generated'); open('generated/k.cu', 'w').write(f'// {sys.argv[1:]}')"
    files = {"pyproject.toml": block(text, "toml"), "generate.py": generator, "plain.cu": kernel("plain")}
    lists = f"add_library(ext SHARED plain.cu)\narchbuild_apply(ext)\n{block(text, 'cmake')}"
    project = CMakeProject(tmp_path / "p", lists, files, {})
    project.configure("-DARCHBUILD_TARGETS=A100", f"-DPython_EXECUTABLE={sys.executable}")
    assert not (project.root / "generated").exists()
    assert "generated/k.cu: sm_90a" in project.configure("-DARCHBUILD_TARGETS=A100;H100")
    assert (project.root / "generated/k.cu").read_text("utf-8") == "// ['8.0', '9.0']"


def test_make(tmp_path, on_path):
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "Makefile": block(SECTIONS["Make"], "make").encode()})
    run("make", "csrc/hopper.o", cwd=tmp_path, env=on_path | {"ARCHBUILD_TARGETS": "nonsense"}, ok=False)
    run("make", "csrc/hopper.o", cwd=tmp_path, env=on_path | {"ARCHBUILD_TARGETS": "8.0"})
    assert b".nv_fatbin" not in (tmp_path / "csrc/hopper.o").read_bytes()
    dates = []
    for _ in range(2):
        run("make", "-j2", "csrc/plain.o", "csrc/hopper.o", cwd=tmp_path, env=on_path)
        dates.append([path.stat().st_mtime_ns for path in sorted(tmp_path.glob("csrc/*.o"))])
    assert {name: binaries.images(tmp_path / f"csrc/{name}.o") for name in EXPECTED} == EXPECTED
    assert dates[0] == dates[1]


@pytest.mark.slow
def test_meson(tmp_path, on_path):
    """Meson takes the ccache on PATH by itself."""
    toolchains.program("ccache")
    write(tmp_path, {**FILES, "pyproject.toml": TABLE, "meson.build": block(SECTIONS["Meson"], "meson")})
    meson, environ = toolchains.program("meson"), on_path | {"CCACHE_DIR": tmp_path / "cache"}
    run(meson, "setup", "build", cwd=tmp_path, env=environ)
    run(meson, "compile", "-C", "build", cwd=tmp_path, env=environ)
    assert binaries.images_by_kernel(tmp_path / "build/libext.so", *EXPECTED) == EXPECTED

    write(
        tmp_path, {"csrc/plain.cu": FILES["csrc/plain.cu"] + '#ifndef __CUDA_ARCH__\nconst char *s = "edited";\n#endif'}
    )
    run(meson, "compile", "-C", "build", cwd=tmp_path, env=environ)
    assert b"edited" in (tmp_path / "build/libext.so").read_bytes()
