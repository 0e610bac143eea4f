"""`dropped-but-called` goes by the symbols that a left-out file really defines."""

from support.extensions import SetuptoolsProject
from support.projects import kernel, write
from support.wheels import STRICT

PASTED = "// needs: wgmma\n#define CAT(a, b) a##b\n#define NAME(kind) CAT(launch_, kind)\n"


def project_with(root, files):
    arguments = f"ext_modules=[Extension('ext', {['a.cu', *files]})]"
    return SetuptoolsProject(root, arguments, {"a.cu": kernel("a"), **files}, {"targets": "8.0"})


def test_however_a_name_is_spelt_and_only_if_it_is_the_same_symbol(tmp_path):
    hopper = "#if __CUDA_ARCH__ && !defined(__CUDA_ARCH_FEAT_SM90_ALL)\n#error Hopper alone\n#endif\n"
    hopper += "#ifdef ARCHBUILD_HAVE_H\nvoid NAME(fp8)(float *) {}\n#endif\nvoid overloaded(int) {}\n"
    calls = "void launch_fp8(float *), overloaded(float);\nvoid f() { overloaded(1.f); CALL }"
    project = project_with(tmp_path, {"h.cu": PASTED + hopper, "m.cpp": calls.replace("CALL", "launch_fp8(0);")})
    output = project.build(ok=False)
    assert "error[dropped-but-called]" in output
    assert "refers to launch_fp8 (_Z10launch_fp8Pf), from h.cu" in output

    # Another module may bring the other overload when the program runs.
    write(tmp_path, {"m.cpp": calls.replace("CALL", "")})
    assert "dropped-but-called" not in project.build(env=STRICT)


def test_a_librarys_symbol_costs_no_compile(tmp_path):
    project = project_with(tmp_path, {"h.cu": PASTED, "m.cpp": "#include <cuda.h>\nvoid f() { cuInit(0); }"})
    project.build(env=STRICT)
    assert not list(tmp_path.rglob("left-out"))


def test_a_file_that_cannot_be_compiled_here(tmp_path):
    missing = "#include <only_on_other_machines.h>\n"
    files = {
        "h.cu": f"{PASTED}{missing}void NAME(fp8)() {{}}",
        "m.cpp": "void launch_fp8();\nvoid f() { launch_fp8(); }",
    }
    project = project_with(tmp_path, files)
    output = project.build(env=STRICT, ok=False)
    assert "warning[dropped-but-called]" in output
    assert "only_on_other_machines.h" in output

    write(tmp_path, {"h.cu": f"{PASTED}{missing}void launch_fp8() {{}}"})
    assert "error[dropped-but-called]" in project.build(ok=False)
