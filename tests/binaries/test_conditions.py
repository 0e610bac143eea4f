"""What `inspect` says beside "Yes" and "No", and what it says that it has not read."""

import json
import re
import struct
import zipfile

import msgpack
import pytest
from support import toolchains
from support.projects import archbuild, run

from archbuild.binaries.bounded import zstd_module


def said(path, *gpus):
    return archbuild("inspect", path, *(f"--gpu={gpu}" for gpu in gpus)).stdout


@pytest.mark.parametrize(
    ("name", "gpu", "says"),
    [
        ("zstd.o", "8.0", "Oldest driver: 550.54.14 for its SASS."),
        ("zstd.o", "8.0", "compressed with zstd, which needs driver 550.54.14"),
        ("zstd.o", "Jetson Orin", "No: Jetson Orin (8.7) has code of its own"),
        ("lto.o", "8.7", "also runs sm_80 from CUDA 13.2 on"),
        ("zstd.o", "8.7", "part of an aarch64 chip, and this binary is built for Linux on x86_64"),
        ("zstd.o", "T4", "The nearest code is sm_80, which is for later GPUs. Build it with 7.5 among the targets"),
        (
            "lz4.o",
            "B200",
            "sm_90a, which runs on 9.0 alone. Build it with 10.0 among the targets, which takes CUDA 12.8",
        ),
        ("new.o", "B200", "Oldest driver: 580 for its SASS."),
        ("lz4.o", "MI300X", "Its code is for NVIDIA's GPUs."),
        ("plain-hip.o", "gfx90a", "gfx90a must be in the mode xnack+."),
        ("plain-hip.o", "gfx90a:xnack-", "It has gfx90a:xnack+: run the GPU in that mode"),
        ("plain-hip.o", "gfx1100", "gfx1100 runs gfx11-generic only under ROCm 6.4 or later."),
        ("packed-hip.o", "gfx1100", "compressed in a way that needs ROCm 7.0 or later"),
        ("k.cubin", "B300", "Yes: B300 (10.3) has compatible code"),
        ("k.cubin", "10.0", "It is a bare image"),
        ("k.hsaco", "gfx90a:xnack+", "Yes: gfx90a:xnack+ has code of its own"),
    ],
)
def test_the_answer(samples, name, gpu, says):
    assert says in said(samples / name, gpu)


def test_an_answer_has_no_condition_that_does_not_hold(samples):
    assert len(said(samples / "lz4.o", "H100").splitlines()) == 3
    assert "also runs" not in said(samples / "zstd.o", "8.7")
    assert "must be in the mode" not in said(samples / "plain-hip.o", "gfx90a:xnack+")


def test_the_empty_fatbin_of_nvccs_link_step(samples, tmp_path):
    run(toolchains.nvcc("12.8"), "-shared", samples / "zstd.o", "-o", tmp_path / "k.so")
    (file,) = json.loads(archbuild("inspect", "--json", tmp_path / "k.so").stdout)["files"]
    assert [fatbin["images"][0]["image"] for fatbin in file["units"]] == ["sm_52", "sm_80"]
    assert "Yes: 8.0 has code of its own in 1 fatbin." in said(tmp_path / "k.so", "8.0")
    assert "No: 5.2 has nothing that runs in 1 fatbin." in said(tmp_path / "k.so", "5.2")


def test_a_library_with_no_other_fatbin():
    """cuFFT keeps its kernels in a form of its own."""
    assert "Nothing to run" in said(toolchains.torch() / "nvidia/cu13/lib/libcufft.so.12", "A100")


def test_a_wheel_in_a_directory_and_a_library_with_no_device_link(samples, tmp_path):
    with zipfile.ZipFile(tmp_path / "k.whl", "w") as wheel:
        wheel.write(samples / "new.o", "k.so")
    run(toolchains.nvcc("12.8"), "-dc", "-Xcompiler=-fPIC", samples / "k.cu", cwd=tmp_path)
    run("cc", "-shared", "k.o", "-o", "unlinked.so", cwd=tmp_path)
    assert "k.whl/k.so: 1 fatbin" in said(tmp_path)
    assert "has had no device link" in said(tmp_path / "unlinked.so")


def test_what_is_not_read_is_listed(samples, tmp_path):
    (tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_80\n")
    (tmp_path / "host-lto.o").symlink_to(samples / "host-lto.o")
    found = json.loads(archbuild("inspect", "--json", tmp_path).stdout)
    reasons = {each["path"]: each["reason"] for each in found["skipped"]}
    assert found["files"] == []
    assert ("PTX" in reasons["k.ptx"], "link-time optimisation" in reasons["host-lto.o"]) == (True, True)
    assert "holds no CUDA" not in said(tmp_path)


def kpack(code_object, target, scheme):
    """A mock, written to the format that AMD publishes. The code object in it is real."""
    frame = zstd_module().compress(code_object)
    blob = code_object if scheme == "none" else struct.pack("<II", 1, len(frame)) + frame
    table = {
        "compression_scheme": scheme,
        "blobs": [{"offset": 64, "size": len(blob)}],
        "zstd_offset": 64,
        "zstd_size": len(blob),
        "toc": {"lib/split.o#0": {target: {"ordinal": 0, "original_size": len(code_object)}}},
    }
    return struct.pack("<4sIQ", b"KPAK", 1, 64 + len(blob)).ljust(64, b"\0") + blob + msgpack.packb(table)


def test_a_library_gets_the_code_of_its_kpack_archives(samples, tmp_path):
    (tmp_path / "reference").write_bytes(msgpack.packb({"kernel_name": "lib/split.o"}))
    section = f".rocm_kpack_ref={tmp_path}/reference"
    run("objcopy", "--add-section", section, samples / "plain-hip.o", tmp_path / "split.o")
    assert "kept in kpack archives, which are not among these files" in said(tmp_path)
    code = (samples / "k.hsaco").read_bytes()
    (tmp_path / "a.kpack").write_bytes(kpack(code, "gfx90a:xnack+", "zstd-per-kernel"))
    (tmp_path / "b.kpack").write_bytes(kpack(code, "gfx942", "none"))
    answer = archbuild("inspect", "--kernels", tmp_path, "--gpu=gfx90a;gfx942;gfx1100").stdout
    assert re.findall(r"(?m)^(?:split.o: 1 fatbin|Yes|No)", answer) == ["split.o: 1 fatbin", "Yes", "Yes", "No"]
    assert "Yes: gfx942" in said(tmp_path / "b.kpack", "gfx942")
    (tmp_path / "b.kpack").write_bytes(kpack(code, "gfx942", "none")[:-9])
    assert "b.kpack is damaged" in archbuild("inspect", tmp_path, ok=False).stderr
