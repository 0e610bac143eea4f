"""Plans one-file projects in this process."""

import json
import os

import archbuild
from archbuild.config.settings import Configuration
from archbuild.model.build import Build
from archbuild.sources.globs import Tree
from archbuild.sources.includes import include_finder
from archbuild.sources.loader import load_project
from support.projects import write


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value)


def pyproject(settings, group=None):
    if group is not None:
        settings = {**settings, "kernels": {"k": {"sources": "k.cu", **group}}}
    return "[tool.archbuild]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())


def plan_one(root, targets, toolkit="cuda-13.0", group=None, source="", **settings):
    write(root, {"pyproject.toml": pyproject({"targets": targets, **settings}, group), "k.cu": source})
    return archbuild.plan(root, toolkit=toolkit)


def plan_files(root, files, toolkit="cuda-13.0", **settings):
    """`files` is a table of texts, or the names of empty files."""
    texts = files if isinstance(files, dict) else dict.fromkeys(files.split(), "")
    return archbuild.plan(write(root, {"pyproject.toml": pyproject(settings), **texts}), toolkit=toolkit)


def images_of(plan):
    return {name: " ".join(source.images) for name, source in plan.sources.items()}


def project_in(root):
    settings, build, tree = Configuration(root).before_toolkit(os.environ), Build(root, scan=True), Tree(root)
    return load_project(settings, build, tree, include_finder(settings, build, tree))


def codes(plan, level):
    return {diagnostic.code for diagnostic in plan.diagnostics if diagnostic.level == level}


def message(plan, code):
    (found,) = (diagnostic for diagnostic in plan.diagnostics if diagnostic.code == code)
    return found.message
