import re
from contextlib import suppress

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from archbuild import ArchbuildError
from archbuild.config.targets import parse_list
from archbuild.hardware.gpus import product_names


def spelt(text, **options):
    return " ".join(map(str, parse_list(text, "the list", **options)))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("8.9 89 sm_89 SM89 89-real", "8.9 8.9 8.9 8.9 8.9"),
        ("9.0a,100f;sm_120A", "9.0a 10.0f 12.0a"),
        ("8.6+PTX 9.0a+ptx 8.0 + PTX", "8.6+PTX 9.0a+PTX 8.0+PTX"),
        ("compute_90 90-virtual 90a-virtual", "compute_90 compute_90 compute_90a"),
        ("Ampere hopper Ampere+Tegra", "8.0 8.6+PTX 9.0+PTX 8.7"),
        ("RTX 6000 Ada Ada", "8.9 8.9+PTX"),
        ("A10 A100 A1000 8.0", "8.6 8.0 8.6 8.0"),
        ("NVIDIA A100-SXM4-80GB, NVIDIA H100 80GB HBM3 90", "8.0 9.0 9.0"),
        ("NVIDIA GeForce RTX 3080 Ti Laptop GPU;rtx4090;GTX 1080", "8.6 8.9 6.1"),
        ("Quadro RTX 6000 RTX PRO 6000 Blackwell Server Edition", "7.5 12.0"),
        ("Jetson Nano Jetson Orin Nano Jetson AGX Thor DGX Spark", "5.3 8.7 11.0 12.1"),
        ("Tesla P100, RTX 50 series, B300", "6.0 12.0 10.3"),
        ("AMD Instinct MI300X, Radeon RX 7900 XTX, Steam Deck, Radeon 780M", "gfx942 gfx1100 gfx1033 gfx1103"),
        ("GFX90A:xnack+:sramecc- gfx11-generic amdgcnspirv", "gfx90a:sramecc-:xnack+ gfx11-generic amdgcnspirv"),
        ("Native ALL all-major", "native all all-major"),
        (" '8.0';;\"8.6\", \n", "8.0 8.6"),
        ("8.0\uff1b8.6\u00a09.0", "8.0 8.6 9.0"),
        ("8.0\\;8.6", "8.0 8.6"),
        ("Ampere+PTX Turing+PTX H100+PTX", "8.0 8.6+PTX 7.5+PTX 9.0+PTX"),
        ("Ada Lovelace", "8.9+PTX"),
        ("4090, 3090 Ti, 1080", "8.9 8.6 6.1"),
        ("RTX 5090 Blackwell", "12.0"),
        ("A100 Ampere, RTX 4090 Ada Lovelace", "8.0 8.9"),
        ("NVIDIA H20-3e, NVIDIA GH200 144G HBM3e, NVIDIA A100-SXM4-40GB MIG 1g.5gb", "9.0 9.0 8.0"),
        ("RTX PRO 2000, Jetson T4000, Orin (nvgpu)", "12.0 11.0 8.7"),
        ("AMD Instinct MI300X VF, MI350, MI455X, R9700", "gfx942 gfx950 gfx1250 gfx1201"),
        ("AMD Radeon(TM) 890M Graphics", "gfx1150"),
        ("gfx110X-all;gfx94X-dcgpu", "gfx1100 gfx1101 gfx1102 gfx1103 gfx942"),
        ("gfx90a-xnack- gfx942_sramecc+_xnack-", "gfx90a:xnack- gfx942:sramecc+:xnack-"),
        ("", ""),
    ],
)
def test_spelling(text, meaning):
    assert spelt(text) == meaning


def test_a_bare_number_has_ptx_only_as_cmake_spells_it():
    assert spelt("80;86-real;90a;9.0;sm_89", bare_has_ptx=True) == "8.0+PTX 8.6 9.0a+PTX 9.0 8.9"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("8.0;Ampre", ["'Ampre'", "'Ampere'"]),
        ("RTX 4009", ["'RTX 4009'", "'RTX 4090'"]),
        ("RTX 6000", ["'RTX 6000'"]),
        ("9.0b", ["'9.0b'", "'9.0'"]),
        ("8,6", ["'8'"]),
        ("8.6+PXT", ["'8.6+PTX'"]),
        ("gfx1030:xnack+", ["lacks", "no modes"]),
        ("gfx900:sramecc+", ["lacks", "xnack+"]),
        ("gfx90a:xnack", ["'xnack'"]),
        ("gfx90a:xnack+:xnack-", ["twice"]),
        ("gfx90a;gfx90a:xnack+", ["different sets of modes"]),
        ("Apple M2 Max", ["Metal"]),
        ("m4", ["Metal"]),
        ("cu128", ["a CUDA version"]),
        ("rocm6.4", ["a ROCm version"]),
        ("8.0;" * 6000, ["longer than"]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusal_shows_the_entry_and_its_location(text, words):
    with pytest.raises(ArchbuildError, match=r"^the list: ") as refusal:
        spelt(text)
    assert [word for word in words if word not in str(refusal.value)] == []


@pytest.mark.parametrize("text", ["gfx121X-all", "gfx13X", "4091", "RTX 7090", "H300", "MI320X", "A101", "T40", "sm_9"])
def test_no_other_gpu_is_suggested(text):
    with pytest.raises(ArchbuildError) as refusal:
        spelt(text)
    assert "Did you mean" not in str(refusal.value)


@given(st.sampled_from(product_names()), st.data())
def test_a_name_with_a_wrong_letter_leads_to_no_other_gpu(name, data):
    letters = [match.start() + 1 for match in re.finditer("[A-Za-z]{3}", name)]
    assume(letters)
    position = data.draw(st.sampled_from(letters))
    try:
        spelt(f"{name[:position]}q{name[position + 1 :]}")
    except ArchbuildError as error:
        if suggested := re.search("Did you mean '(.*?)'", str(error)):
            # What is suggested may be the start of the name alone.
            assert name.casefold().startswith(suggested[1].casefold()) or spelt(suggested[1]) == spelt(name)


PIECES = [
    "8",
    "9",
    "0",
    ".",
    "a",
    "f",
    "sm_",
    "compute_",
    "+PTX",
    "-real",
    "gfx",
    "90a",
    ":xnack+",
    "-generic",
    "RTX",
    "H100",
]


@given(st.lists(st.sampled_from(PIECES) | st.sampled_from(" ;,") | st.text(max_size=2), max_size=10).map("".join))
def test_any_text_is_refused_or_parses_back_from_its_report(text):
    with suppress(ArchbuildError):
        first = spelt(text)
        try:
            assert spelt(first) == first
        except ArchbuildError as error:
            pytest.fail(f"{first!r} does not parse back: {error}")
