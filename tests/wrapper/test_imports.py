"""The wrapper starts with -S, so all that it may load must be in the standard library of the oldest Python."""

from support import toolchains
from support.projects import REPOSITORY, run


def test_every_module_loads_without_site_packages():
    names = sorted(f"archbuild.wrapper.{path.stem}" for path in REPOSITORY.glob("src/archbuild/wrapper/[a-z]*.py"))
    # The audit and `tune` load this one. If a compile did, the last assertion would fail.
    names.remove("archbuild.wrapper.notes")
    code = f"import sys, {', '.join(names)}; print(*sys.modules)"
    loaded = run(toolchains.python("3.10"), "-S", "-B", "-c", code, cwd=REPOSITORY / "src").stdout.split()
    assert "archbuild.wrapper.tuning" in loaded
    # To load it and make a dozen classes with it would take a third of the wrapper's start.
    assert "dataclasses" not in loaded
