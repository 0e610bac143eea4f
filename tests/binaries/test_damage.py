"""Damaged input is refused with a message, or read; nothing else may happen."""

import io
import os
import random
import struct
import sys
import zipfile

import pytest
from support.projects import archbuild, run

from archbuild.audit import coverage, diff, size, verify
from archbuild.audit.drivers import Driver
from archbuild.audit.findings import grouped
from archbuild.audit.packages import read_package
from archbuild.audit.queries import parse_queries
from archbuild.binaries.code_object import no_disassembler
from archbuild.binaries.files import Reader
from archbuild.errors import ArchbuildError

ROUNDS = int(os.environ.get("ARCHBUILD_FUZZ_ROUNDS", "300"))
EXTREMES = [0, 1, 16, 2**16, 2**31, 2**32 - 1, 2**63, 2**64 - 1, 2**64 - 64]


NAMES = """
new.o lz4.o zstd.o concat.o host-lto.o k.cubin plain-hip.o packed-hip.o rdc-hip.o new-driver.o k.hsaco
hip.obj big.obj hip.lib hip.dll lib.a k.whl
"""
MAGICS = (b"\x50\xed\x55\xba", b"__CLANG_OFF", b"CCOB", b"PK\1\2", b"PE\0\0", b"\x10\xff\x10\xad", b"\x7fELF\2\1\1A")


def mutate(data, chance):
    """Most changes fall near a header, where they matter."""
    data = bytearray(data)
    marks = [
        0,
        len(data) - 1500,
        *(data.find(magic) for magic in MAGICS),
    ]
    for _ in range(chance.randint(1, 4)):
        at = max(0, chance.choice(marks) + chance.randrange(chance.choice([64, 200, 1500])))
        if chance.random() < 0.5:
            at -= at % 4
            data[at : at + 8] = struct.pack("<Q", chance.choice(EXTREMES))
        else:
            data[at : at + 1] = chance.randbytes(1)
    return data[: chance.randrange(len(data))] if chance.random() < 0.1 else data


@pytest.mark.parametrize("name", NAMES.split())
def test_fuzz(samples, tmp_path, name):
    run("ar", "rc", tmp_path / "lib.a", samples / "lto.o", samples / "packed-hip.o")
    with zipfile.ZipFile(tmp_path / "k.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(samples / "lz4.o", "k.so")
    original = (samples / name if (samples / name).exists() else tmp_path / name).read_bytes()
    chance, refused = random.Random(name), 0
    reader = Reader(wants_names=lambda fatbins: fatbins, wants_digests=True, wants_code=lambda fatbin: True)
    queries = parse_queries("8.7;9.0;gfx90a", "here", {})
    for _ in range(ROUNDS):
        (tmp_path / "mutant").write_bytes(mutate(original, chance))
        try:
            found = reader.read(tmp_path / "mutant")
            coverage.describe(found, [], with_kernels=True)
            coverage.describe(found, queries, with_kernels=True)
        except ArchbuildError:
            refused += 1
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("name", ["new.o", "lz4.o", "k.cubin", "plain-hip.o", "packed-hip.o", "k.hsaco"])
def test_fuzz_the_commands_for_any_wheel(samples, tmp_path, name):
    chance, mutant, refused = random.Random(name), tmp_path / "mutant", 0
    reader = Reader(wants_names=list, wants_digests=True, wants_code=bool, wants_inventories=True)
    original = read_package(samples / name, reader)
    gate = verify.Gate(parse_queries("8.0+PTX;9.0a;gfx90a", "here", {}), Driver.parse("550", "here"), baseline=original)
    for _ in range(ROUNDS // 6):
        mutant.write_bytes(mutate((samples / name).read_bytes(), chance))
        try:
            package = read_package(mutant, reader)
            diff.compare(original, package, [])
            assert all(group.message() for group in grouped(verify.judge(package, gate).findings))
            size.measure(mutant, Reader(), no_disassembler)
        except ArchbuildError:
            refused += 1
    assert 0 < refused < ROUNDS // 6


def fat_binary(header_size=64, size=0, total=64):
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, total) + struct.pack("<HHIQ12xI32x", 2, 0, header_size, size, 80)


def bomb():
    content = io.BytesIO()
    with (
        zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel,
        wheel.open("k.so", "w") as member,
    ):
        member.write(b"\x7fELF")
        for _ in range(1025):
            member.write(bytes(2**20))
    return content.getvalue()


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: fat_binary(header_size=0), "has a header of 0 bytes"),
        (lambda: fat_binary(size=2**64 - 64), "runs past the end"),
        (lambda: fat_binary(total=2**40), "runs past the end"),
        (lambda: b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2**60), "no offload bundle"),
        (lambda: b"CCOB" + struct.pack("<HHQQQ", 3, 1, 0, 2**60, 0), "runs past the end"),
        (lambda: b"\x7fELF\2\1", "cut short"),
        (lambda: b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH16x", 64, b"PE", 0x8664, 60000), "runs past the end"),
        (lambda: b"\x7fELF\2\1" + struct.pack("<12xH20xQ12xHH", 190, 2**63, 9, 1), "runs past its end"),
        (lambda: b"PK\3\4 and no more", "is damaged, or is no wheel"),
        (bomb, "over 50 times its size"),
    ],
)
def test_a_refusal_under_a_cap_on_memory_and_time(tmp_path, make, says):
    (tmp_path / "input").write_bytes(make())
    capped = ("prlimit", f"--as={300 * 2**20}", "--cpu=5", "--fsize=0")
    if sys.platform == "win32":
        capped = ()  # Windows has no prlimit, so only the refusal is tested there.
    result = run(*capped, sys.executable, "-B", "-m", "archbuild", "inspect", "input", cwd=tmp_path, ok=False)
    assert (result.returncode, says in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("name", ["new.o", "lz4.o", "zstd.o", "concat.o", "plain-hip.o", "packed-hip.o"])
def test_a_payload_that_is_damaged_behind_sound_headers(samples, tmp_path, name):
    (binary,) = Reader().read(samples / name)
    payload = binary.fatbins[0].entries[-1].payload
    window = getattr(payload.holder, "window", payload.holder)
    start = window.start + (payload.offset if window is payload.holder else window.size - 40)
    content = bytearray((samples / name).read_bytes())
    content[start : start + 32] = b"\xff" * 32
    (tmp_path / name).write_bytes(content)
    result = archbuild("inspect", "--kernels", tmp_path / name, ok=False)
    assert (result.returncode, "is damaged" in result.stderr) == (2, True)
