"""`verify` on wheels that archbuild did not build: what it requires, what it excuses, and how failures are accepted."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from support import mocks, toolchains
from support.foreign import pack, scaling
from support.projects import REPOSITORY, archbuild, run, write
from support.wheels import verify

from archbuild.audit.drivers import Driver
from archbuild.hardware.releases import ZSTD_DRIVER

GENERAL = (scaling("general"), "sm_80 sm_90")
AMPERE = (scaling("general"), "sm_80")
HOPPER = (scaling("hopper"), "sm_90a")
HOLLOW = (scaling("guarded", "__CUDA_ARCH__ >= 900"), "sm_80 sm_90")


def failing(path, *options, **more):
    """The codes with which it fails."""
    result = archbuild("verify", path, "--json", *options, ok=None, **more)
    codes = {each["code"] for each in json.loads(result.stdout)["wheels"][0]["findings"] if each["level"] == "error"}
    assert result.returncode == bool(codes), result.output
    return codes


@pytest.fixture(scope="module")
def with_ptx(libraries, tmp_path_factory):
    part = (scaling("general"), "sm_80 sm_90 sm_120 compute_90")
    return libraries.link(tmp_path_factory.mktemp("ptx") / "m.so", part, toolkit="12.8")


@pytest.mark.parametrize(
    ("options", "codes"),
    [
        ("--require 9.0+PTX --require compute_90 --require Ampere", ""),
        ("--require 8.0+PTX", "missing-ptx"),
        ("--require compute_100", "missing-ptx"),
        ("--require 9.0a", "missing-image"),
        ("--require 10.0", "jit-only"),
        ("--require 12.1", ""),
        ("--require 'DGX Spark'", "wrong-cpu"),
        ("--require 'NVIDIA GH200 480GB'", "wrong-cpu"),
        ("--require A100 --driver 525", ""),
        ("--require A100 --driver 470.57.02", "driver-too-old"),
        ("--require 'RTX 5090' --driver R550", "driver-too-old"),
        ("--require 'RTX 5090' --driver 12.8", ""),
        ("--require compute_90 --driver 520", "driver-too-old"),
        ("--driver 520", "driver-too-old"),
        ("--max-size '1 MiB'", ""),
        ("--max-size 1kB", "too-large"),
    ],
)
def test_it_checks_what_was_asked(with_ptx, options, codes):
    assert failing(with_ptx, *shlex.split(options)) == set(codes.split())


def test_a_driver_is_compared_as_far_as_it_is_given():
    versions = ("550", "550.54.14", "550.40.07", "545", "12.4", "12.3", "700")
    assert [each for each in versions if Driver.parse(each, "").meets(ZSTD_DRIVER)] == [
        "550",
        "550.54.14",
        "12.4",
        "700",
    ]


def test_native_has_this_machines_driver(libraries, tmp_path):
    """The driver is a mock."""
    library = libraries.link(tmp_path / "m.so", GENERAL)
    old, new = ({"LD_LIBRARY_PATH": mocks.driver(tmp_path / str(each), [89], each)} for each in (12080, 13000))
    assert (failing(library, "--require=native", env=old), failing(library, "--require=native", env=new)) == (
        {"driver-too-old"},
        set(),
    )
    assert "No: 8.9" in archbuild("inspect", library, "--gpu=native", env=old).stdout


@pytest.mark.parametrize(
    ("properties", "codes"),
    [
        ({"sm_arch": ["80_real", "90_virtual"], "cuda_version_lower_bound": ["12.8"]}, set()),
        ({"sm_arch": ["100_real"]}, {"jit-only"}),
        ({"sm_arch": ["80_virtual"]}, {"missing-ptx"}),
        ({"sm_arch": ["120_real"], "cuda_version_lower_bound": ["12"]}, {"driver-too-old"}),
    ],
)
def test_a_variant_keeps_its_promise(with_ptx, properties, codes):
    variant = json.dumps({"variants": {"label": {"nvidia": properties}}})
    assert failing(pack(with_ptx.parent, {"variant.json": variant})) == codes


def test_a_mode_is_stated(tmp_path):
    write(
        tmp_path, {"k.hip": 'extern "C" int hipLaunchKernel(...);\n__attribute__((global)) void k(int *v) { *v = 1; }'}
    )
    options = ("-nogpuinc", "-nogpulib", "-O2", "--cuda-device-only", "--offload-arch=gfx90a:xnack+")
    run(toolchains.program("clang++-22"), *options, "-c", "k.hip", "-o", "k.co", cwd=tmp_path)
    assert "must be in the mode xnack+" in verify(tmp_path / "k.co", "--require=MI250X", status=0)
    assert "gpu-not-served" in failing(tmp_path / "k.co", "--require=gfx90a:xnack-")


def test_modules_for_one_family(libraries, tmp_path):
    libraries.link(tmp_path / "p/_C.so", GENERAL)
    libraries.link(tmp_path / "p/_C_hopper.so", HOPPER)
    libraries.link(tmp_path / "p/_C_sm80.so", AMPERE)
    assert "It is for one family of GPUs, and not for A100" in verify(tmp_path, "--require=A100;H100", status=0)
    libraries.link(tmp_path / "p/_C.so", AMPERE)
    assert failing(tmp_path, "--require=H100") == {"missing-image"}
    (tmp_path / "p/_C.so").unlink()
    libraries.link(tmp_path / "alone/p.libs/libblas.so", GENERAL)
    shutil.copy(tmp_path / "p/_C_hopper.so", tmp_path / "alone")
    assert failing(tmp_path / "alone", "--require=A100") == {"missing-image"}
    shutil.rmtree(tmp_path / "alone")
    assert (failing(tmp_path, "--require=A100;H100"), failing(tmp_path, "--require=B200")) == (
        set(),
        {"gpu-not-served", "missing-image"},
    )


def test_only_a_vendored_library_may_have_a_fatbin_for_older_gpus(libraries, tmp_path):
    parts = (GENERAL, (scaling("older"), "sm_80"))
    libraries.link(tmp_path / "a/demo.libs/libblas-0a1b2c3d.so", *parts)
    libraries.link(tmp_path / "b/demo/blas.so", *parts)
    assert [failing(tmp_path / name, "--require=H100") for name in "ab"] == [set(), {"missing-image"}]
    libraries.link(tmp_path / "a/demo.libs/libblas-0a1b2c3d.so", AMPERE)
    libraries.link(tmp_path / "a/demo/m.so", GENERAL)
    assert failing(tmp_path / "a", "--require=H100") == {"missing-image"}


def test_one_library_for_each_cuda_release(libraries, tmp_path, with_ptx):
    libraries.link(tmp_path / "lib_cuda124.so", GENERAL, toolkit="12.4")
    shutil.copy(with_ptx, tmp_path / "lib_cuda128.so")
    libraries.link(tmp_path / "lib_cuda130.so", GENERAL)
    assert failing(tmp_path, "--require=A100", "--driver=550") == set()
    # CUDA 13.0 could have served it.
    said = verify(tmp_path, "--require=RTX 5090", status=1)
    assert ("failure: lib_cuda130.so" in said, "failure: lib_cuda124.so" in said) == (True, False)


@pytest.fixture(scope="module")
def known(libraries, tmp_path_factory):
    """A wheel with one hollow file."""
    directory = tmp_path_factory.mktemp("known") / "demo"
    libraries.link(directory / "demo/m [1].cpython-311-x86_64-linux-gnu.so", GENERAL, HOLLOW)
    return pack(directory)


def test_the_option_that_is_offered_accepts_the_failures(known):
    options = ("--require=A100;RTX 4090;B200", "--max-size=1kB", "--driver=550")
    said = verify(known, *options, status=1)
    assert "the fatbin with guarded is hollow in sm_80 (for A100 (8.0) and RTX 4090 (8.9))." in said
    assert "Declare" not in said
    offered = shlex.split(said.splitlines()[-1].partition("add: ")[2])
    assert "Accepted by --allow" in verify(known, *options, *offered, status=0)


@pytest.mark.parametrize(
    ("waiver", "accepts"),
    [("hollow-kernel", True), ("hollow-kernel:guard*", True), ("hollow-kernel:other/*", False), ("jit-only", False)],
)
def test_a_waiver(known, waiver, accepts):
    said = verify(known, "--require=A100", "--allow", waiver, status=not accepts)
    assert ("accepts nothing here" in said) != accepts


def test_a_baseline_accepts_only_what_it_has(libraries, known, tmp_path):
    name = "demo/m [1].cpython-313-x86_64-linux-gnu.so"
    libraries.link(tmp_path / name, HOLLOW, GENERAL)
    assert failing(tmp_path, "--require=A100", "--baseline", known) == set()
    assert failing(known, "--baseline", known, "--max-size=1kB") == set()
    assert failing(tmp_path, "--baseline", known, "--max-size=1kB") == {"too-large"}
    libraries.link(tmp_path / name, HOLLOW, (scaling("general", "__CUDA_ARCH__ >= 900"), GENERAL[1]))
    assert failing(tmp_path, "--require=A100", "--baseline", known) == {"hollow-kernel"}
    # With no list, the baseline's GPUs are required.
    libraries.link(tmp_path / name, HOLLOW, AMPERE)
    assert failing(tmp_path, "--baseline", known) == {"missing-image"}


def test_a_directory_of_wheels_is_each_of_them(libraries, known, tmp_path):
    shutil.copy(known, tmp_path)
    libraries.link(tmp_path / "other/m.so", GENERAL)
    pack(tmp_path / "other")
    shutil.rmtree(tmp_path / "other")
    found = json.loads(archbuild("verify", tmp_path, "--require=A100", "--json", ok=False).stdout)["wheels"]
    assert [each["ok"] for each in found] == [False, True]
    assert "holds several wheels" in archbuild("size", tmp_path, ok=False).stderr


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--allow=hollow-kernal", "Did you mean 'hollow-kernel'?"),
        ("--allow=hollow-kernel:", "has no pattern"),
        ("--max-size=big", "Write it like 100MB"),
        ("--max-size=", "is no size"),
        ("--driver=new", "Write it like 550"),
        ("--driver=55", "is no version"),
        ("--baseline=nowhere.whl", "There is no 'nowhere.whl'"),
    ],
)
def test_a_bad_option(known, option, says):
    assert says in verify(known, option, status=2)


@pytest.mark.parametrize("command", ["verify", "size", "diff"])
def test_a_damaged_input_is_refused(known, tmp_path, command):
    (tmp_path / "cut.whl").write_bytes(known.read_bytes()[:-30])
    result = archbuild(command, *[known] * (command == "diff"), tmp_path / "cut.whl", ok=False)
    assert (result.returncode, "is damaged" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [["verify", "--require=H100"], ["inspect"], ["size"], ["diff", "old"]])
def test_names_from_a_binary_stay_text(libraries, tmp_path, command):
    name = "::error::[x](y) <b>*z* ##[group] https:__ www.example.org \x1b[2J\n::stop.so"
    libraries.link(tmp_path / "new" / name, AMPERE)
    libraries.link(tmp_path / "old" / name, GENERAL)
    summary = tmp_path / "summary.md"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    said = archbuild(*command, "new", cwd=tmp_path, env=github, ok=None).output
    plain = [line for line in said.splitlines() if not line.startswith("::error title=archbuild")]
    assert not [line for line in plain if line.lstrip().startswith("::") or "##[" in line or "\x1b" in line]
    page = MarkdownIt().enable("table").render(summary.read_text())
    assert not [tag for tag in ("<a ", "<b>", "<em>") if tag in page]


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_the_github_action(known, tmp_path):
    """Its last step runs as the runner would run it. This environment is a mock for the one that it installs."""
    action = yaml.safe_load((REPOSITORY / "action.yml").read_text())
    step = action["runs"]["steps"][-1]
    (tmp_path / "archbuild").symlink_to(Path(sys.executable).parents[1])
    shutil.copy(known, tmp_path / "a b.whl")

    def status(**inputs):
        values = {f"${{{{ inputs.{name} }}}}": inputs.get(name, "") for name in action["inputs"]}
        env = {name: values[value] for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": tmp_path, "RUNNER_OS": "Linux", "GITHUB_ACTIONS": "true"}
        result = run("bash", "-eo", "pipefail", "-c", step["run"], cwd=tmp_path, env=env, ok=None)
        return result.returncode, "::error title=" in result.output

    assert status(path="a b.whl\n", require="A100;RTX 4090") == (1, True)
    assert status(path="a b.whl", require="A100", allow="jit-only:$(exit 1)\nhollow-kernel:demo/m *\n") == (0, False)
    assert status(path="a b.whl", require="A100", baseline="a b.whl", driver="580") == (0, False)
    assert status(path="a b.whl", **{"max-size": "1kB"}) == (1, True)


def test_the_environment(libraries, tmp_path, with_ptx):
    """The driver is a mock."""
    packages = {"old-kernels": [AMPERE], "partial": [GENERAL, (scaling("older"), "sm_80")], "fine": [GENERAL, HOPPER]}
    for name, parts in {**packages, "cut": [GENERAL], "portable": []}.items():
        library = libraries.link(tmp_path / f"{name}/m.so", *parts or [GENERAL])
        metadata = {"METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n", "RECORD": f"{name}/m.so,,\n"}
        write(tmp_path / f"{name.replace('-', '_')}-1.dist-info", metadata)
    shutil.copy(with_ptx, library)
    (tmp_path / "cut/m.so").write_bytes(library.read_bytes()[:9000])

    def answers(*options, **env):
        result = archbuild("inspect", "--environment", "--json", *options, env={"PYTHONPATH": tmp_path, **env})
        return {each["name"]: each["answer"] for each in json.loads(result.stdout)["packages"]}

    expected = {"old-kernels": "No", "partial": "In part", "cut": "Not known", "fine": "Yes", "portable": "Yes"}
    assert answers("--gpu=H100") == expected
    assert answers("--gpu=B200")["portable"] == "By JIT"
    here = answers(LD_LIBRARY_PATH=mocks.driver(tmp_path / "driver", [90], 12080))
    assert (here["fine"], here["portable"]) == ("No", "Yes")
    said = archbuild("inspect", "--environment", "--gpu=H100", env={"PYTHONPATH": tmp_path}).stdout
    assert ("old-kernels: Its code is for sm_80." in said, "TORCH_CUDA_ARCH_LIST=9.0" in said) == (True, True)
    assert "Build it with" not in archbuild("inspect", tmp_path / "partial", "--gpu=H100").stdout
