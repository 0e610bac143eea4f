"""`inspect` against the vendors' tools, on our own objects and on other people's wheels."""

import json
import shutil
import struct
import sys
import zipfile
import zlib
from collections import Counter

import pytest
from support import binaries, mocks, toolchains
from support.projects import archbuild, run
from support.terminal import run_on_terminal

AMD = ["gfx11-generic", "gfx90a:xnack+"]


def inspect(*arguments, **options):
    return json.loads(archbuild("inspect", "--json", *arguments, **options).stdout)


def fatbins(file):
    return [sorted(image["image"] for image in fatbin["images"]) for fatbin in file["units"]]


def counts(file):
    return Counter(image for fatbin in fatbins(file) for image in fatbin)


@pytest.mark.parametrize(
    ("name", "images", "driver"),
    [
        ("new.o", ["compute_90a", "sm_100f", "sm_90a"], {"sass": "580", "jit": "580"}),
        ("lz4.o", ["compute_90a", "sm_90a"], {"sass": "525", "jit": "550"}),
        ("lto.o", ["lto_80", "sm_80"], {"sass": "580", "jit": None}),
        ("concat.o", ["sm_80", "sm_87"], {"sass": "580", "jit": None}),
        ("k.cubin", ["sm_100f"], {"sass": "580", "jit": None}),
        ("k.hsaco", ["gfx90a:xnack+"], {"sass": None, "jit": None}),
        ("new-driver.o", AMD, {"sass": None, "jit": None}),
        *((name, AMD, {"sass": None, "jit": None}) for name in ("plain-hip.o", "packed-hip.o", "rdc-hip.o")),
    ],
)
def test_each_format(samples, name, images, driver):
    (file,) = inspect(samples / name)["files"]
    assert (fatbins(file), file["driver"]) == ([images], driver)


def test_a_plain_bundle_after_a_compressed_one_in_a_stripped_library(samples, tmp_path):
    run("cc", "-shared", "-s", samples / "packed-hip.o", samples / "plain-hip.o", "-o", tmp_path / "mixed.so")
    (file,) = inspect(tmp_path / "mixed.so", "--gpu", "gfx90a:xnack-;RX 7900", "--gpu", "gfx90a")["files"]
    assert fatbins(file) == [AMD, AMD]
    found = {gpu: max(count, key=count.get) for gpu, count in file["gpus"].items()}
    assert found == {"gfx90a:xnack-": "none", "gfx1100": "compatible", "gfx90a": "exact"}


def test_the_first_version_of_compressed_bundles(samples, tmp_path):
    """A mock: clang 18's header and zlib around a real bundle, since no compiler here still writes them."""
    run("objcopy", "-O", "binary", "--only-section=.hip_fatbin", samples / "plain-hip.o", tmp_path / "plain")
    plain = (tmp_path / "plain").read_bytes()
    packed = b"CCOB" + struct.pack("<HHIQ", 1, 0, len(plain), 0) + zlib.compress(plain)
    (tmp_path / "two").write_bytes(packed.ljust(4096, b"\0") + packed)
    assert fatbins(inspect(tmp_path / "two")["files"][0]) == [AMD, AMD]


@pytest.mark.parametrize("format", ["elf32-little", "elf32-big", "elf64-big"])
def test_an_object_of_any_word_size_and_byte_order(samples, tmp_path, format):
    run("objcopy", "-O", "binary", "--only-section=.hip_fatbin", samples / "plain-hip.o", tmp_path / "plain")
    run("objcopy", "-I", "binary", "-O", format, "--rename-section=.data=.hip_fatbin", "plain", "k.o", cwd=tmp_path)
    assert fatbins(inspect(tmp_path / "k.o")["files"][0]) == [AMD]


def test_a_device_linked_library_can_jit_from_its_parts(samples, tmp_path):
    options = ("-shared", "-Xcompiler=-fPIC", "-rdc=true", "-arch=sm_80", samples / "k.cu")
    run(toolchains.nvcc("12.8"), *options, "-o", tmp_path / "k.so")
    (file,) = inspect(tmp_path / "k.so", "--gpu", "9.0")["files"]
    assert counts(file) == binaries.image_counts(tmp_path / "k.so") == {"sm_80": 1}
    assert file["gpus"]["9.0"]["jit"] == 1


def test_an_archive_a_directory_and_the_names_of_fatbins(samples, tmp_path):
    shutil.copy(samples / "new.o", tmp_path / "a_rather_long_member_name.o")
    run("ar", "rcs", "lib.a", "a_rather_long_member_name.o", samples / "lz4.o", samples / "lto.o", cwd=tmp_path)
    (tmp_path / "link.a").symlink_to("lib.a")
    (tmp_path / "loop").symlink_to(".")
    assert [file["path"] for file in inspect(tmp_path)["files"]] == ["a_rather_long_member_name.o", "lib.a"]
    said = archbuild("inspect", tmp_path / "lib.a", "--gpu", "B200").stdout
    assert "In part: B200 (10.0) has code of its own in 1 fatbin and nothing that runs in 2 fatbins." in said
    assert "exact: a_rather_long_member_name.o (sm_90a sm_100f compute_90a)" in said

    run("ld", "-r", "-z", "muldefs", samples / "new.o", samples / "lz4.o", "-o", tmp_path / "both.o")
    with_gpu = {"LD_LIBRARY_PATH": mocks.driver(tmp_path / "driver", [100])}
    assert (
        "none: the fatbin with first ("
        in archbuild("inspect", tmp_path / "both.o", "--gpu", "native", env=with_gpu).stdout
    )


def test_torch_by_its_package_name():
    found = inspect("torch", "--gpu", "RTX 6000 Ada", env={"PYTHONPATH": toolchains.torch()})
    (file,) = (file for file in found["files"] if file["path"] == "torch/lib/libtorch_cuda.so")
    assert counts(file) == {
        **dict.fromkeys(("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"), 475),
        "sm_100a": 59,
        "sm_103f": 59,
        "sm_90a": 4,
        "sm_89": 1,
        "sm_120a": 1,
        "sm_121a": 1,
    }
    assert file["gpus"] == {"8.9": {"exact": 1, "compatible": 474, "jit": 0, "none": 0}}
    said = archbuild("inspect", toolchains.torch() / file["path"], "--gpu", "RTX 6000 Ada").stdout
    assert "exact: RowwiseScaledMM.cu" in said


def test_bitsandbytes(tmp_path):
    wheel = toolchains.bitsandbytes_wheel()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    found = inspect(wheel)
    assert len(found["files"]) == 13
    for file in found["files"]:
        path = tmp_path / file["path"]
        if "cuda" in path.name:
            assert counts(file) == binaries.image_counts(path, old=path.stem[-3:] < "128"), path.name
            assert file["driver"]["sass"] == {"11": "450.80", "12": "525", "13": "580"}[path.stem[-3:-1]]
        else:
            assert counts(file) == Counter(name for name, _ in binaries.amd_code(path, disassemble=False)), path.name
    assert [("xpu" in each["path"], each["reason"][:4]) for each in found["skipped"]] == [(True, "SYCL")] * 2

    status, screen = run_on_terminal(sys.executable, "-m", "archbuild", "inspect", wheel)
    assert (status, "0:00:0" in screen, "skipped SYCL code" in screen) == (0, True, True)


def test_what_is_no_binary(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "is no wheel, ELF file or static archive" in archbuild("inspect", "notes.txt", cwd=tmp_path, ok=False).stderr
    assert "Did you mean 'notes.txt'?" in archbuild("inspect", "note.txt", cwd=tmp_path, ok=False).stderr
    assert "holds no CUDA or HIP code" in archbuild("inspect", tmp_path).stdout
