"""`make bench`: prints the table of docs/benchmarks.md, a row at a time."""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import builds
import chart
import corpora
import tools
from measure import HEADING

import archbuild

PARTS = {
    "plan": tools.planning,
    "inspect": tools.inspecting,
    "generated-cmake": lambda folder: builds.under_cmake(corpora.generated(), folder, rounds=2),
    "generated-dominant": lambda folder: builds.with_a_dominant_file(corpora.generated(), folder, rounds=1),
    "cutlass-cmake": lambda folder: builds.under_cmake(corpora.cutlass(), folder, rounds=2),
    "cutlass-dominant": lambda folder: builds.with_a_dominant_file(corpora.cutlass(), folder, rounds=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}, by a piece of the name (default: all)")
    parser.add_argument("--chart", type=Path, help="draw the CMake builds of CUTLASS into this SVG file")
    options = parser.parse_args()
    chosen = [name for name in PARTS if not options.parts or any(piece in name for piece in options.parts)]
    if not chosen:
        parser.error("no part has such a name")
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
        with tempfile.TemporaryDirectory() as folder:
            rows = list(PARTS[name](Path(folder)))
        print(*rows, sep="\n", flush=True)
        if name == "cutlass-cmake" and options.chart:
            options.chart.write_text(chart.draw([row for row in rows if row.unit == "s"]))


if __name__ == "__main__":
    main()
