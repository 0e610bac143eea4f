"""The `archbuild` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from archbuild import __version__
from archbuild.errors import ArchbuildError, report, suggestion

COMMANDS = {
    "plan": "show which images each source gets, and which GPUs they serve",
    "flags": "print the compiler options for one source",
    "features": "list the features that a source can need or want",
    "gpus": "list the known GPUs, or look some up by name",
    "inspect": "show which GPUs a wheel or binary really runs on",
    "verify": "check wheels against their plan, and against the GPUs they must serve",
    "check": "compile the sources, and compare what they use with what they declare",
    "init": "work out the declarations, and print a [tool.archbuild] table",
    "doctor": "show the toolkits, GPUs and settings of this machine, and what is amiss",
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="archbuild", description="Build each CUDA or HIP source for the GPUs it needs."
    )
    parser.add_argument("--version", action="version", version=f"archbuild {__version__}")
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    parser.add_argument("--cmake-dir", action="store_true", help="print the folder to give CMake as archbuild_ROOT")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = import_module(f"archbuild.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    if words and words[0] not in COMMANDS and not words[0].startswith("-"):
        parser.error(f"unknown command '{words[0]}'. {suggestion(words[0], COMMANDS, 'See --help.')}")
    options = parser.parse_args(words)
    if not options.cmake_dir and "run" not in options:
        parser.print_help(sys.stderr)
        return 2
    if options.cmake_dir:
        print(package)
        return 0
    try:
        options.run(options)
        sys.stdout.flush()
    except ArchbuildError as error:
        return report(error)
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
