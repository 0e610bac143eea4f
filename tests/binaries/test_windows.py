"""Windows' objects, libraries and wheels."""

import json
import zipfile
from collections import Counter

import pytest
from support import binaries, toolchains
from support.projects import archbuild, run

AMD = ["gfx11-generic", "gfx90a:xnack+"]


def inspect(path):
    return json.loads(archbuild("inspect", "--json", path).stdout)


def images(file):
    return [image["image"] for fatbin in file["units"] for image in fatbin["images"]]


@pytest.mark.parametrize("name", ["hip.obj", "big.obj", "hip.lib", "hip.dll"])
def test_each_kind_of_file(samples, name):
    (file,) = inspect(samples / name)["files"]
    assert (sorted(images(file)), file["host"]) == (AMD, {"system": "Windows", "cpu": "x86_64"})
    assert file["conditions"][0].startswith("It is built for Windows on x86_64, and this machine is Linux")


def test_files_that_only_start_alike_are_not_damaged(tmp_path):
    (tmp_path / "names.txt").write_text("MZ is a name. " * 10)
    (tmp_path / "numbers.bin").write_bytes(b"\x64\x86" + bytes(range(100)))
    assert inspect(tmp_path) == {"schema": 1, "files": [], "skipped": []}


def test_bitsandbytes(tmp_path):
    wheel = toolchains.bitsandbytes_wheel_for_windows()
    files = {file["path"]: file for file in inspect(wheel)["files"]}
    with zipfile.ZipFile(wheel) as archive:
        assert set(files) == {name for name in archive.namelist() if "_cuda1" in name or "_rocm" in name}
        cuda = archive.extract("bitsandbytes/libbitsandbytes_cuda130.dll", tmp_path)
    # cuobjdump for Linux cannot open a DLL, but it takes the section.
    run("objcopy", "-O", "binary", "--only-section=.nv_fatb", cuda, tmp_path / "k.fatbin")
    listed = binaries.image_counts(tmp_path / "k.fatbin")
    assert listed
    assert Counter(images(files["bitsandbytes/libbitsandbytes_cuda130.dll"])) == listed
    assert all("gfx1100" in images(file) for name, file in files.items() if "_rocm" in name)
