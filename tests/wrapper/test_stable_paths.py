import pytest
from support.projects import on_posix_alone, write

from archbuild.wrapper.stable_paths import StablePaths


@on_posix_alone
@pytest.mark.parametrize("packages", ["site-packages", "dist-packages"])
def test_a_packages_headers_are_named_by_its_version_and_not_by_its_environment(tmp_path, packages):
    def option(environment, version):
        site = tmp_path / environment / packages
        write(site, {"torch/include/a.h": environment, f"torch-{version}.dist-info/RECORD": ""})
        paths = StablePaths(tmp_path / "links", tmp_path / "build", {})
        assert paths.name_for(f"{site.parent}/include") is None
        given = paths.name_for(f"{site}/torch/include")
        assert (tmp_path / given / "a.h").read_text() == environment
        return given

    assert option("first", "1.0") == option("second", "1.0") != option("third", "2.0")
