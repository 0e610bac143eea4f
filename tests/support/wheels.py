"""Builds wheels in this environment, changes them, and has them verified."""

import json
import sys
import zipfile

from support.projects import archbuild, run

STRICT = {"ARCHBUILD_STRICT": "1"}


def build_wheel(root, backend, env, *, ok=True):
    """Gives the wheel, or None if the build failed; and the output."""
    code = f"import {backend} as backend; print(backend.build_wheel('dist'))"
    result = run(sys.executable, "-c", code, cwd=root, env=env, ok=ok)
    # scikit-build-core has tracebacks of its own.
    assert "archbuild/" not in result.output.partition("Traceback")[2], result.output
    return (root / "dist" / result.stdout.split()[-1] if ok else None), result.output


def verify(*arguments, status, **options):
    result = archbuild("verify", *arguments, ok=None, **options)
    assert result.returncode == status, result.output
    return result.output


def failures(wheel, *options):
    return json.loads(verify(wheel, "--json", *options, status=1).partition("\nerror:")[0])["wheels"][0]["failures"]


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(ending))
        return archive.read(name)


def altered(wheel, directory, ending, content):
    """A copy in which one file has other content, or with None is left out."""
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(directory / wheel.name, "w") as new:
        for name in old.namelist():
            if content is not None or not name.endswith(ending):
                new.writestr(name, content if name.endswith(ending) else old.read(name))
    return directory / wheel.name
