"""The `archbuild` command."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Collection, Sequence
from importlib import import_module

from archbuild import __version__, log
from archbuild.errors import ArchbuildError, report
from archbuild.near_misses import suggestion

COMMANDS = {
    "plan": (
        "show which images each source gets, and which GPUs they serve",
        '--targets "A100;H100" --toolkit cuda-12.8',
    ),
    "flags": ("print the compiler options for one source", "csrc/gemm.cu"),
    "compile": (
        "compile one source with its options, for a build system that has no hook",
        "nvcc -c gemm.cu -o gemm.o",
    ),
    "features": ("list the features that a source can need or want", "wgmma"),
    "gpus": ("list the known GPUs, or look some up by name", '"RTX 4090"'),
    "inspect": ("show which GPUs a wheel or binary really runs on", "package.whl --gpu H100"),
    "verify": (
        "check that wheels serve the GPUs, the driver and the size that you require",
        'dist --require "A100;H100"',
    ),
    "diff": ("show what each GPU loses or gains between two builds", "old.whl new.whl --same-code"),
    "size": ("show where a wheel's bytes go, and what would save the most", "package.whl"),
    "check": ("compile the sources, and compare what they use with what they declare", "csrc/gemm.cu -I include"),
    "init": (
        "work out the declarations, and print a [tool.archbuild] table",
        "--against compile_commands.json --write",
    ),
    "tune": ("find lighter headers, and images that can share a run of cicc, for faster builds", "--fix --write"),
    "timings": ("show where the last build's seconds went, and what to try next", "build --trace trace.json"),
    "doctor": ("show the toolkits, GPUs and settings of this machine, and what is wrong", "--format markdown"),
    "explain": ("say what a diagnostic's code means, with an example and the fix", "jit-fallback"),
}
"""Each command's summary, and the arguments of an example."""

_SHELLS = ("bash", "zsh", "tcsh")

# The statuses that a shell gives to a program that a signal has ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    argv = list(sys.argv[1:] if arguments is None else arguments)
    # A file's name may hold what the terminal's encoding lacks.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    # Imports and plans make many objects and no garbage, so the usual rate of collection only slows a command down.
    gc.set_threshold(100_000)
    # As it exits, Python would search them all for garbage several times.
    atexit.register(gc.freeze)

    command = next((argument for argument in argv if not argument.startswith("-") and argument not in _SHELLS), None)
    parser = make_parser([command])
    if command and command not in COMMANDS:
        parser.error(f"unknown command '{command}'. {suggestion(command, COMMANDS, 'See --help.')}")
    options = parser.parse_args(argv)
    if options.cmake_dir:
        print(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        return 0
    if options.completion:
        options.run = _print_completion
    elif not command:
        parser.print_help(sys.stderr)
        return 2
    return _run(options)


def make_parser(commands: Collection[str | None]) -> argparse.ArgumentParser:
    """Only these commands get their options, since all of their modules together are slow to import."""
    parser = argparse.ArgumentParser(
        prog="archbuild", description="Build each CUDA or HIP source for the GPUs it needs."
    )
    parser.add_argument("--version", action="version", version=f"archbuild {__version__}")
    parser.add_argument("--cmake-dir", action="store_true", help="print the directory to give CMake as archbuild_ROOT")
    parser.add_argument("--completion", choices=_SHELLS, help="print a shell's completion script")
    _add_verbose_option(parser)
    parser.set_defaults(verbose=False)
    subparsers = parser.add_subparsers(metavar="COMMAND")
    for name, (summary, example) in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  archbuild {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in commands:
            module = import_module(f"archbuild.cli.{name}")
            module.add_arguments(subparser)
            _add_verbose_option(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _print_completion(options: argparse.Namespace) -> None:
    try:
        import shtab
    except ModuleNotFoundError:
        raise ArchbuildError("Shell completion needs the package shtab.\nRun `pip install shtab`.") from None
    print(shtab.complete(make_parser(COMMANDS), options.completion))


def _add_verbose_option(parser: argparse.ArgumentParser) -> None:
    """Adds -v, which may stand before or after the command.

    It has no default, since the second would undo the first.
    """
    text = "log each choice with its reason, and each program run"
    parser.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=text)


def _run(options: argparse.Namespace) -> int:
    try:
        log.enable_if_asked(os.environ)
        if options.verbose:
            log.enable()
        options.run(options)
        sys.stdout.flush()
    except ArchbuildError as error:
        return report(error)
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
