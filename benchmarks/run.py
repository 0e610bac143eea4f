"""`make bench`: prints the table of docs/benchmarks.md, a row at a time."""

import argparse
import compileall
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import builds
import chart
import corpora
import tools
import tuning
from measure import HEADING, Row

import archbuild


def _parts(options: argparse.Namespace) -> dict[str, Callable[[Path], Iterable[Row]]]:
    slow_peers = not options.no_slow_peers
    return {
        "plan": tools.planning,
        "generating": tools.generating,
        "inspect": tools.inspecting,
        "size": tools.comparing,
        "torch-cluster": lambda directory: tuning.torch_cluster(directory, options.most_files),
        "gsplat": lambda directory: tuning.gsplat(directory, options.most_files),
        "pythons": tuning.five_pythons,
        "generated-cmake": lambda directory: builds.under_cmake(corpora.generated(), directory, 15, slow_peers),
        "generated-dominant": lambda directory: builds.with_a_dominant_file(
            corpora.generated(), directory, 3, slow_peers
        ),
        "cutlass-cmake": lambda directory: builds.under_cmake(corpora.cutlass(), directory, 1, slow_peers),
        "cutlass-dominant": lambda directory: builds.with_a_dominant_file(corpora.cutlass(), directory, 1, slow_peers),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="the parts to run, each by a piece of its name (default: all)")
    parser.add_argument("--no-slow-peers", action="store_true", help="leave out the one list and torch's own build")
    parser.add_argument("--most-files", type=int, help="take only so many files of torch-cluster and of gsplat")
    parser.add_argument("--chart", type=Path, help="draw the CMake builds of CUTLASS into this SVG file")
    options = parser.parse_args()
    parts = _parts(options)
    chosen = [name for name in parts if not options.parts or any(piece in name for piece in options.parts)]
    if not chosen:
        parser.error(f"the parts are {', '.join(parts)}")
    for name in [
        name
        for name in os.environ
        if name.endswith(("_LAUNCHER", "_ARCH_LIST")) or name.startswith("ARCHBUILD_TARGETS")
    ]:
        del os.environ[name]
    # As pip leaves it after an install.
    compileall.compile_dir(Path(archbuild.__file__).parent, quiet=1)
    print(HEADING)
    for name in chosen:
        with tempfile.TemporaryDirectory() as directory:
            rows = list(parts[name](Path(directory)))
        print(*rows, sep="\n", flush=True)
        if name == "cutlass-cmake" and options.chart:
            options.chart.write_text(chart.draw([row for row in rows if row.measure == rows[0].measure]))


if __name__ == "__main__":
    main()
