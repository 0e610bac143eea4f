"""The commands for any wheel, on wheels from PyPI, against NVIDIA's own tools."""

import json
import random
import re
import zipfile
import zlib
from collections import defaultdict

import pytest
from support import binaries, toolchains
from support.launches import pick
from support.projects import archbuild, run
from support.wheels import failures, verify

from archbuild.binaries.files import Reader

pytestmark = pytest.mark.slow

REQUIRE = ("--require", "A100;RTX 4090;H100")
SOUND = {
    "torchvision": "0.29.1",
    "cupy-cuda12x": "14.3.0",
    "warp-lang": "1.20.1",
    "xgboost": "3.2.0",
    "jax-cuda12-plugin": "0.10.2",
}
VERSIONS = {**SOUND, "torchao": "0.13.0", "xformers": "0.0.32.post2", "bitsandbytes": "0.50.2"}


def wheel_of(name):
    return toolchains.public_wheel(name, VERSIONS[name])


@pytest.mark.parametrize("name", SOUND)
def test_it_passes_with_no_waiver(name):
    verify(wheel_of(name), *REQUIRE, status=0)


def test_torchao_fails_for_its_main_module_alone():
    (failure,) = failures(wheel_of("torchao"), *REQUIRE)
    assert failure.startswith("torchao/_C.abi3.so: H100 (9.0) cannot run")
    verify(wheel_of("torchao"), *REQUIRE, "--baseline", wheel_of("torchao"), status=0)


def test_xformers_passes_with_one_waiver():
    said = verify(wheel_of("xformers"), *REQUIRE, "--allow", "hollow-kernel:xformers/flash_attn_3/_C.so", status=0)
    assert len(said.splitlines()) < 30


@pytest.mark.parametrize("name", [*SOUND, "torchao", "xformers"])
def test_a_wheel_has_its_own_code(name):
    found = json.loads(archbuild("diff", wheel_of(name), wheel_of(name), "--same-code", "--json").stdout)
    assert any(row["same"] for row in found["gpus"])


def cubins_by_kernel(library, directory):
    """For each kernel that one fatbin alone has, the files of its images. cuobjdump takes the library apart."""
    directory.mkdir()
    binaries.cuobjdump(library, "-xelf", "all", cwd=directory)
    found = defaultdict(lambda: defaultdict(list))
    for cubin in directory.glob("*.cubin"):
        for symbol in re.findall(r"(?m)^ Function (\S+):", binaries.cuobjdump(cubin, "-res-usage")):
            found[symbol][cubin.suffixes[-2][1:]].append(cubin)
    return {symbol: images for symbol, images in found.items() if all(len(each) == 1 for each in images.values())}


@pytest.mark.parametrize(
    ("name", "version", "member"),
    [
        ("bitsandbytes", "0.48.2", "bitsandbytes/libbitsandbytes_cuda128.so"),
        ("xformers", "0.0.30", "xformers/_C.so"),
    ],
)
def test_diff_agrees_with_cuobjdump(tmp_path, name, version, member):
    sides = {}
    for side, wheel in {"old": toolchains.public_wheel(name, version), "new": wheel_of(name)}.items():
        with zipfile.ZipFile(wheel) as archive:
            sides[side] = cubins_by_kernel(archive.extract(member, tmp_path / side), tmp_path / f"{side}-cubins")
    result = archbuild("diff", tmp_path / "old", tmp_path / "new", "--gpu=7.5;8.6;9.0", "--json", ok=None)
    rows = {int(gpu.replace(".", "")): row for row in json.loads(result.stdout)["gpus"] for gpu in row["gpus"]}

    def encoded(side, symbol, gpu):
        images = sides[side].get(symbol, {})
        listing = binaries.cuobjdump(images[image][0], "-sass", "-fun", symbol) if (image := pick(images, gpu)) else ""
        return re.findall(r"/\* (0x[0-9a-f]{16}) \*/", listing)

    chance = random.Random(0)
    seen = set()
    for symbol in chance.sample(sorted(sides["old"].keys() & sides["new"].keys()), 30):
        gpu = chance.choice(sorted(rows))
        kinds = {each["kind"] for each in rows[gpu]["changes"] if each["symbol"] == symbol} - {"data-changed"}
        old, new = (encoded(side, symbol, gpu) for side in sides)
        if old and new:
            assert bool(kinds) == (old != new), (symbol, gpu)
            seen.add(old != new)
    assert seen == {False, True}
    for change in rows[86]["changes"]:
        if change["kind"] in ("lost", "gained") and not (change["old"] and change["new"]):
            lacking = sides["new" if change["old"] else "old"]
            assert not pick(lacking.get(change["symbol"], {}), 86), change


def repacked_saving(wheel, directory, replace):
    """What the wheel saves when the images of its libraries are replaced, and they are deflated again."""
    saving = 0
    with zipfile.ZipFile(wheel) as archive:
        for name in (name for name in archive.namelist() if ".so" in name):
            before = archive.read(name)
            (directory / "m.so").write_bytes(before)
            after = bytearray(before)
            for binary in Reader().each(directory / "m.so") if before else ():
                for entry in reversed([entry for fatbin in binary.counted_fatbins for entry in fatbin.entries]):
                    if (new := replace(entry)) is not None:
                        after[entry.location.start : entry.location.start + entry.location.size] = new
            saving += len(zlib.compress(before)) - len(zlib.compress(after)) if after != before else 0
    return saving


@pytest.mark.parametrize(("name", "target"), [("torchao", 86), ("torchvision", 90), ("jax-cuda12-plugin", 80)])
def test_savings_are_those_of_repacking(tmp_path, name, target):
    wheel = wheel_of(name)
    found = json.loads(archbuild("size", wheel, "--json").stdout)
    assert sum(found["parts"].values()) == wheel.stat().st_size
    predicted = {each["what"]: each["saving"] for each in found["remedies"]}

    def compressed(entry):
        path = tmp_path / ("image.ptx" if entry.image.jit else "image.cubin")
        path.write_bytes(entry.payload.whole().rstrip(b"\0") if entry.image.jit else entry.payload.whole())
        image = f"--image3=kind={'ptx' if entry.image.jit else 'elf'},sm={entry.image.architecture},file={path}"
        fatbinary = toolchains.nvcc("13.0").with_name("fatbinary")
        run(fatbinary, f"--create={tmp_path}/new.fatbin", "-64", "--compress-all", "--compress-mode=size", image)
        return (tmp_path / "new.fatbin").read_bytes()[80:]

    remedies = {
        f"Drop {target // 10}.{target % 10}": lambda entry: b"" if entry.name.rstrip("af") == f"sm_{target}" else None,
        "Compress the fatbins": compressed,
    }
    for what, replace in remedies.items():
        assert predicted[what] == pytest.approx(repacked_saving(wheel, tmp_path, replace), rel=0.1), what
