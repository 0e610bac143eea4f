"""`check` and `init` compile little, never the same thing twice, and never answer from an outdated result."""

from support import toolchains
from support.projects import archbuild, kernel, write
from support.tuning import compiles_in

WGMMA = '#define BODY asm volatile("wgmma.fence.sync.aligned;");\n'
SOURCE = "#include <body.h>\n__global__ void k(int *out) { BODY *out = 1; }\n"


def command(root, *arguments, ok=True):
    environ = {"CUDA_HOME": toolchains.cuda_home("13.0")}
    return archbuild(*arguments, "-v", "--targets", "9.0", "-Ifirst", "-Isecond", cwd=root, env=environ, ok=ok)


def test_an_ordinary_file_takes_two_front_ends_and_then_none(tmp_path):
    write(tmp_path, {"pyproject.toml": "", "k.cu": kernel("k")})
    first = command(tmp_path, "init")
    assert len([each for each in compiles_in(first.stderr) if " -ptx " in each]) == 2
    assert "[1/1] k.cu: declare nothing" in first.stderr
    second = command(tmp_path, "init")
    assert (second.stdout, compiles_in(second.stderr)) == (first.stdout, [])


def test_each_way_of_changing_a_source_is_seen(tmp_path, empty_cache):
    write(tmp_path, {"pyproject.toml": "", "k.cu": SOURCE, "second/body.h": "#define BODY\n", "first/other.h": ""})
    assert "[1/1] k.cu: nothing found" in command(tmp_path, "check").stderr
    assert compiles_in(command(tmp_path, "check").stderr) == []

    # A comment changes the file, but not what the compiler sees.
    write(tmp_path, {"k.cu": f"// A comment.\n{SOURCE}"})
    assert all(" -E " in each for each in compiles_in(command(tmp_path, "check").stderr))

    write(tmp_path, {"first/body.h": WGMMA})
    assert "needs: wgmma" in command(tmp_path, "check", ok=False).stdout
    write(tmp_path, {"first/body.h": "#define BODY\n"})
    command(tmp_path, "check")

    for entry in filter(lambda path: path.is_file(), (empty_cache / "archbuild/probes").iterdir()):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert [each for each in compiles_in(command(tmp_path, "check").stderr) if " -ptx " in each]
