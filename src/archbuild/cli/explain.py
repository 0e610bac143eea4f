"""`archbuild explain` says what a diagnostic's code means. docs/diagnostics.md is generated from the same text."""

import argparse
import re
import textwrap
from importlib.resources import files

from archbuild.cli import output
from archbuild.errors import ArchbuildError
from archbuild.hardware.facts import tomllib
from archbuild.near_misses import did_you_mean, most_similar

_WIDTH = 100


def explanations() -> dict[str, dict[str, str]]:
    """By code, its `level`, `meaning`, `example` and `fix`, in Markdown."""
    return tomllib.loads(files("archbuild.cli").joinpath("explanations.toml").read_text(encoding="utf-8"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a code such as jit-fallback, from the square brackets of a message (default: list them all)"
    parser.add_argument("code", nargs="?", metavar="CODE", help=text)


def run(options: argparse.Namespace) -> None:
    known = explanations()
    if not options.code:
        output.print_table(["Code", "Level"], ([code, _plain(each["level"])] for code, each in known.items()))
        return
    # People paste the whole start of a message.
    code = re.sub(r"^\w*\[|\]:?$", "", options.code.strip()).casefold().replace("_", "-")
    if code not in known:
        near = most_similar(code[:_WIDTH], known)
        fix = did_you_mean([near]) if near else "`archbuild explain` lists the codes."
        raise ArchbuildError(f"There is no diagnostic with the code '{options.code}'.\n{fix}")
    each = known[code]
    print(output.styled(code, "bold"), f"({_plain(each['level'])})")
    for paragraph in (each["meaning"], f"Example: {each['example']}", f"Fix: {each['fix']}"):
        print(f"\n{textwrap.fill(_plain(paragraph), min(_WIDTH, output.width()), break_on_hyphens=False)}")


def _plain(markdown: str) -> str:
    return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", markdown)
