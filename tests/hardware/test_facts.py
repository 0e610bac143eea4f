import pytest

from archbuild.config.targets import parse_targets
from archbuild.hardware.facts import AMD, NVIDIA, PLATFORMS, Release, read_data
from archbuild.hardware.gpus import find_product, known_gpus
from archbuild.hardware.images import GENERIC_MEMBERS, pick
from archbuild.hardware.releases import CUDA_RELEASES, driver_needed


def image(text):
    return parse_targets(text, "test")[0].images[0]


def gpu(text):
    return parse_targets(text, "test")[0].listed[0]


@pytest.mark.parametrize(
    ("tables", "keys"),
    [
        (NVIDIA["gpus"], "architecture tegra first last a f was label products shared-memory registers partitions"),
        (AMD["gpus"], "architecture modes rocm label products shared-memory"),
        (AMD["generics"], "modes members"),
        (read_data("features.toml"), "summary cuda hip cuda-as hip-as ptx amdgcn rejected tensor-core format"),
    ],
)
def test_data_holds_no_misspelt_key(tables, keys):
    assert {key for table in tables.values() for key in table} == set(keys.split())


def test_data_refers_only_to_what_it_defines():
    named = {release for g in known_gpus("cuda") for release in (*g.first_cuda.values(), g.last_cuda) if release}
    named |= {
        Release.parse(since)
        for feature in read_data("features.toml").values()
        for since in feature.get("cuda", {}).values()
    }
    assert named <= set(CUDA_RELEASES)
    assert all(member.known for members in GENERIC_MEMBERS.values() for member in members)


def test_each_product_names_its_own_gpu():
    for each in (each for platform in PLATFORMS for each in known_gpus(platform)):
        assert {find_product(name) for name in each.products} <= {each}


@pytest.mark.parametrize(
    ("name", "gpus"),
    [
        ("sm_50", "5.0 5.2"),
        ("sm_70", "7.0 7.5"),
        ("sm_80", "8.0 8.6 8.8 8.9"),
        ("sm_87", "8.7"),
        ("sm_90a", "9.0"),
        ("sm_100", "10.0 10.3 10.7"),
        ("sm_103f", "10.3 10.7"),
        ("sm_101f", "11.0"),
        ("sm_120a", "12.0"),
        ("compute_103", "10.3 10.7 11.0 12.0 12.1"),
        ("compute_100f", "10.0 10.3 10.7"),
        ("compute_90a", "9.0"),
        ("gfx90a:xnack+", "gfx90a"),
        ("gfx12-generic", "gfx1200 gfx1201"),
    ],
)
def test_what_runs_where(name, gpus):
    assert [str(g) for platform in PLATFORMS for g in known_gpus(platform) if image(name).runs_on(g)] == gpus.split()


@pytest.mark.parametrize(
    ("on", "best_first"),
    [
        ("10.3", "sm_103a sm_103f sm_103 sm_100f sm_100 compute_103 compute_90"),
        ("gfx1100", "gfx1100 gfx11-generic amdgcnspirv"),
    ],
)
def test_order_of_picking(on, best_first):
    images = list(map(image, best_first.split()))
    for start in range(len(images)):
        assert pick(reversed(images[start:]), gpu(on)) == images[start]


@pytest.mark.parametrize(
    ("release", "jit", "expected"),
    [("12.8", False, ("12.0", "525")), ("12.8", True, ("12.8", "570")), ("10.2", False, ("10.2", "440"))],
)
def test_driver_floors(release, jit, expected):
    assert tuple(map(str, driver_needed(Release.parse(release), jit=jit))) == expected
