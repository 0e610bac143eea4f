"""Tunes small projects, and reads what their builds make of that."""

import json
import re

from support import binaries, toolchains
from support.plans import pyproject
from support.projects import archbuild, write


def front_ends(text):
    """For each image that some options or commands name, the architecture whose PTX it is made from."""
    return {image: int(number) for number, image in re.findall(r"arch=compute_(\d+)[af]?,code=(\w+)", text)}


def instructions(path):
    """The encoded SASS of each image, by cuobjdump."""
    return {image: re.findall(r"/\* 0x\w{16} \*/", text) for image, text in binaries.sass_by_image(path).items()}


def compiles_in(log):
    """The compilers that a debug log shows to have been run on a source, or on what was made from one."""
    return re.findall(r"Running .* -o \S+$", log, re.MULTILINE)


def proved(root):
    """For each source, the images that its one record lets share, and the macros that may change."""
    sources = json.loads((root / "archbuild-tuning.json").read_text())["sources"]
    return {name: (record["same-code"], record["basis"]["unread-macros"]) for name, (record,) in sources.items()}


class TunedProject:
    """A project with no build of its own, as one that calls `archbuild flags` from a Makefile."""

    def __init__(self, root, targets, files, release="13.0", **settings):
        self.root = write(root, {"pyproject.toml": pyproject({"targets": targets, **settings}), **files})
        self.env = {"CUDA_HOME": toolchains.cuda_home(release)}

    def run(self, *arguments, env=None, ok=True):
        return archbuild(*arguments, cwd=self.root, env=self.env | (env or {}), ok=ok)

    def shared(self, *options, env=None):
        """By source, what the plan shares; and the text of its notes on stale records."""
        plan = json.loads(self.run("plan", "--json", *options, env=env).stdout)
        stale = [found for found in plan["diagnostics"] if found["code"] == "tuning-stale"]
        assert all(found["level"] == "note" for found in stale)
        shared = {name: source["shared"] for name, source in plan["sources"].items() if "shared" in source}
        return shared, "\n".join(found["message"] for found in stale)
