"""What projects do with their extensions."""

import pytest
from support import binaries, toolchains
from support.extensions import SetuptoolsProject, compiled
from support.projects import kernel, script, write

RDC = {
    "caller.cu": "__device__ int callee();\n" + kernel("caller").replace("= 1", "= callee()"),
    "callee.cu": "__device__ int callee() { return 7; }",
}


def test_odd_paths_twin_names_and_odd_text(tmp_path):
    text = 'a, "b" $HOME `id` \\ c'
    literal = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    files = {
        "ä b/k.cu": '#include "only.h"\nextern "C" const char *text() { return TEXT; }\n' + kernel("first"),
        "c/k.cu": kernel("second", "needs: fp8_mma") + "#ifndef __FAST_MATH__\n#error no host flags\n#endif\n",
        "in c/only.h": "",
    }
    extension = (
        f"ext_modules=[Extension('ext', ['module.cpp', 'ä b/k.cu', 'c/k.cu'], define_macros=[('TEXT', {literal!r})], "
        "include_dirs=['in c'], extra_compile_args=['-ffast-math', '-std=c++17', '-O1'])]"
    )
    project = SetuptoolsProject(tmp_path / "my $HOME pröject", extension, files, {"targets": "8.6"})
    assert "redefinition" not in project.build()
    assert binaries.images_by_kernel(project.library(), "first", "second") == {"first": {"sm_86"}, "second": {"sm_89"}}
    call = "import ctypes, ext; f = ctypes.CDLL(ext.__file__).text; f.restype = ctypes.c_char_p; print(f().decode())"
    assert project.evaluate(call) == text
    assert compiled(project.build()) == []


@pytest.mark.parametrize(("directory", "name"), [("p", "a$b.cu"), ("p", "a,b.cu"), ("p`touch x`", "k.cu")])
def test_paths_that_nvcc_cannot_take(tmp_path, directory, name):
    project = SetuptoolsProject(tmp_path / directory, f"ext_modules=[Extension('ext', ['{name}'])]", {name: ""}, {})
    assert "nvcc cannot take the path" in project.build(ok=False)
    assert not (project.root / "x").exists()


def test_all_extensions_share_one_pool_and_the_heavy_file_starts_first(tmp_path):
    files = {"a.cu": kernel("a"), "z.cu": "#include <big.h>\n" + kernel("z"), "inc/big.h": "// padding\n" * 300_000}
    extensions = (
        "ext_modules=[Extension('ext', ['module.cpp', 'a.cu']), Extension('z', ['z.cu'], include_dirs=['inc'])]"
    )
    project = SetuptoolsProject(tmp_path / "p", extensions, files, {"targets": "8.0;9.0"})
    spy = script(tmp_path / "spy", f'echo "$NVCC_APPEND_FLAGS $*" >>{tmp_path}/calls; exec "$@"')
    cxx = toolchains.program("g++")
    output = project.build("-j2", env={"ARCHBUILD_LAUNCHER": spy, "MAX_JOBS": "1", "NVCC_THREADS": "3", "CXX": cxx})
    assert compiled(output) == ["z.cu", "a.cu", "module.cpp"]
    assert "[3/3]" in output
    first = (tmp_path / "calls").read_text().splitlines()[0]
    assert first.startswith("--threads=3 ")
    assert f"-ccbin {cxx}" in first


def test_a_projects_own_command_still_has_its_say(tmp_path):
    preamble = """
from setuptools.command.build_ext import build_ext
class Own(build_ext):
    def build_extensions(self):
        self.extensions[0].define_macros.append(("EARLY", "1"))
        build_ext.build_extensions(self)
    def build_extension(self, ext):
        open("made.cu", "w").write("// needs: tma\\n__global__ void made(int *p) { *p = EARLY + LATE; }")
        ext.sources.append("made.cu")
        ext.extra_compile_args.append("-DLATE=1")
        build_ext.build_extension(self, ext)
"""
    arguments = "ext_modules=[Extension('ext', ['module.cpp', 'k.cu'])], cmdclass={'build_ext': Own}"
    project = SetuptoolsProject(tmp_path, arguments, {"k.cu": kernel("k")}, {"targets": "8.0;9.0"}, preamble=preamble)
    project.build()
    assert binaries.images_by_kernel(project.library(), "k", "made") == {"k": {"sm_80", "sm_90"}, "made": {"sm_90"}}


def test_an_extension_that_loses_every_kernel(tmp_path):
    arguments = "ext_modules=[Extension('ext', ['module.cpp', 'k.cu'], optional=bool(os.getenv('OPTIONAL')))]"
    files = {"k.cu": kernel("k", "needs: wgmma")}
    project = SetuptoolsProject(tmp_path, arguments, files, {"targets": "9.0"}, preamble="import os")
    project.build()
    assert "would hold no GPU code" in project.build(env={"ARCHBUILD_TARGETS": "8.0"}, ok=False)
    assert "leaving out" in project.build(env={"ARCHBUILD_TARGETS": "8.0", "OPTIONAL": "1"})
    assert not list(tmp_path.rglob("*.so"))


def test_separable_compilation(tmp_path):
    settings = {"targets": "8.0;9.0", "kernels": {"linked": {"sources": "call*.cu", "flags": {"cuda": "-rdc=true"}}}}
    arguments = "ext_modules=[Extension('ext', ['module.cpp', 'caller.cu', 'callee.cu', 'apart.cu'])]"
    project = SetuptoolsProject(tmp_path, arguments, RDC | {"apart.cu": kernel("apart", "needs: wgmma")}, settings)
    assert project.build().count("Device link of") == 1
    found = binaries.images_by_kernel(project.library(), "caller", "apart")
    assert found == {"caller": {"sm_80", "sm_90"}, "apart": {"sm_90a"}}
    assert project.evaluate("import ext; print('loaded')") == "loaded"

    write(tmp_path, {"callee.cu": "// needs: tma\n" + RDC["callee.cu"]})
    assert "error[mixed-device-link]" in project.build(ok=False)


def test_strict_mode_stops_before_any_compile(tmp_path):
    arguments = "ext_modules=[Extension('ext', ['k.cu'], extra_compile_args={'nvcc': ['-arch=sm_75']})]"
    output = SetuptoolsProject(tmp_path, arguments, {"k.cu": ""}, {"targets": "8.0", "strict": True}).build(ok=False)
    assert "warning[stray-arch-flag]: extra_compile_args of ext holds -arch=sm_75" in output
    assert not list(tmp_path.rglob("*.o"))


def test_compression(tmp_path):
    table = "__device__ int table[50000] = {1};\n" + kernel("k").replace("= 1", "= table[*out]")
    sizes = {}
    for mode in ("none", "size"):
        settings = {"targets": "8.0", "compress": mode}
        project = SetuptoolsProject(
            tmp_path / mode, "ext_modules=[Extension('ext', ['k.cu'])]", {"k.cu": table}, settings
        )
        assert ("needs driver 550.54.14" in project.build()) == (mode == "size")
        assert binaries.images(project.library()) == {"sm_80"}
        sizes[mode] = project.library().stat().st_size
    assert sizes["size"] < sizes["none"] - 150_000


def test_a_project_without_the_table_is_untouched(tmp_path):
    report = "import atexit, sys; atexit.register(lambda: print(sorted(m for m in sys.modules if 'archbuild' in m)))"
    project = SetuptoolsProject(tmp_path, "ext_modules=[Extension('ext', ['k.cu'])]", {"k.cu": ""}, {}, preamble=report)
    write(tmp_path, {"pyproject.toml": ""})
    output = project.build(ok=False)
    assert "unknown file type '.cu'" in output
    plugin = ("integrations", "integrations.plugin")
    assert str(["archbuild", *(f"archbuild.{name}" for name in plugin)]) in output
