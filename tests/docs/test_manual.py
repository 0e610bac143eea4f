"""The manual against the product."""

import ast
import doctest
import re
import runpy
import shlex
from typing import get_args

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support.plans import plan_one
from support.projects import REPOSITORY, UTF8_OUTPUT, archbuild, on_posix_alone, run

import archbuild as package
from archbuild.cli.explain import explanations
from archbuild.cli.main import COMMANDS, make_parser
from archbuild.compilers.flags import split_flags
from archbuild.config.keys import GroupKeys, ProjectKeys
from archbuild.config.settings import read_settings
from archbuild.hardware.facts import tomllib
from archbuild.model.diagnostic import PUBLIC_CODES, VERIFY_FAILURES, VerifyNote

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#+ |\Z)", (DOCS / page).read_text("utf-8"))[1]


def first_column(text):
    return re.findall(r"(?m)^\| `([^`]+)` \|", text)


def test_generated_pages_are_current():
    for name, render in runpy.run_path(str(DOCS / "generate.py"))["PAGES"].items():
        assert (DOCS / name).read_text("utf-8") == render(), "run docs/generate.py"


def test_references_are_complete():
    assert first_column(section("configuration.md", "Project keys")) == ProjectKeys.names()
    assert first_column(section("configuration.md", "Group keys")) == GroupKeys.names()
    assert list(explanations()) == sorted({*PUBLIC_CODES, *VERIFY_FAILURES, *get_args(VerifyNote)})
    assert re.findall(r"generated: archbuild (\w+)", (DOCS / "commands.md").read_text("utf-8")) == list(COMMANDS)
    assert sorted(first_column(section("commands.md", "Python API"))) == sorted(package.__all__)


def test_the_table_of_flags():
    rows = re.findall(r"(?m)^\| `(['\"].*?)` \| `(.*)` \|", section("configuration.md", "Flags"))
    assert rows
    for written, words in rows:
        assert split_flags(tomllib.loads(f"flags = {written}")["flags"], "cuda") == words.split("`, `")


def test_the_examples_of_choosing_images(tmp_path):
    rows = re.findall(
        r"(?m)^\| `(.*?)` \| (?:`(.*?)` )?\| `(.*?)` \|", section("compatibility.md", "How images are chosen")
    )
    assert len(rows) == 8
    for targets, declaration, images in rows:
        assert plan_one(tmp_path, targets, group=tomllib.loads(declaration)).sources["k.cu"].images == (
            *images.split(),
        )


def test_each_command_that_is_shown_parses():
    shown = [f"{name} {example}" for name, (_, example) in COMMANDS.items()]
    for block in re.findall(r"(?s)```sh\n(.*?)```", "".join(page.read_text("utf-8") for page in PAGES)):
        shown += re.findall(r"(?m)^(?:python -m )?archbuild (.*)", block)
    assert len(shown) > 2 * len(COMMANDS)
    parser = make_parser(COMMANDS)
    for command in shown:
        parser.parse_args(shlex.split(command, comments=True))
    assert "example:\n  archbuild plan --targets" in archbuild("plan", "--help").stdout


def test_explain():
    assert "JIT-compile" in archbuild("explain", "warning[jit-fallback]:").stdout
    assert "](" not in archbuild("explain", "hollow-kernel").stdout
    assert "Did you mean 'jit-fallback'?" in archbuild("explain", "jit-falback", ok=False).stderr


@on_posix_alone
def test_completion():
    complete = "COMP_WORDS=(archbuild tune --f); COMP_CWORD=2; _shtab_archbuild; echo ${COMPREPLY[@]}"
    assert run("bash", "-c", f"{archbuild('--completion', 'bash').stdout}\n{complete}").stdout.split() == ["--fix"]


def test_no_requirement_can_be_met_by_a_strangers_package():
    """It has a URL, or a local version, which PyPI refuses: https://peps.python.org/pep-0440/#local-version-identifiers"""
    texts = [path.read_text("utf-8") for path in (*PAGES, *REPOSITORY.glob("examples/*/pyproject.toml"))]
    lists = re.findall(r"(?m)^[\w-]*requires = (\[.*\])", "\n".join(texts))
    named = [each for found in lists for each in ast.literal_eval(found) if each.startswith("archbuild")]
    assert len(named) > 5
    for requirement in map(Requirement, named):
        assert requirement.url or str(requirement.specifier) == f"=={package.__version__}"
    assert Version(package.__version__).local
    assert not re.search(r"(?:pip install|uv add|uvx)(?: -\S+)* ['\"]?archbuild", "\n".join(texts))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_tables_parse(page, tmp_path):
    text = page.read_text("utf-8")
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for block in re.findall(r"(?s)```toml\n(.*?)```", text):
        (tmp_path / "pyproject.toml").write_text(block, "utf-8")
        read_settings(tmp_path)


def test_the_readme_shows_real_output():
    command, shown = re.search(r"(?s)```console\n\$ archbuild (.*?)\n(.*?)```", PAGES[0].read_text("utf-8")).groups()
    assert archbuild(*shlex.split(command), cwd=REPOSITORY, env=UTF8_OUTPUT).stdout.startswith(shown)


def test_the_api_example(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    failed, attempted = doctest.testfile(str(DOCS / "commands.md"), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed
