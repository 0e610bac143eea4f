"""The script that CMake runs. It imports the archbuild that it is part of, whichever Python runs it."""

import gc
import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - CMake may have found any Python
        sys.exit("error: archbuild needs Python 3.10 or later. Pass -DARCHBUILD_PYTHON=<such a Python> to CMake.")
    # Python has put this directory on the path, where its modules could hide others of the same names.
    here = os.path.dirname(os.path.abspath(__file__))
    site = os.path.dirname(os.path.dirname(os.path.dirname(here)))
    sys.path[:] = [site, *(entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here))]

    # Imports make many objects and no garbage, so the usual rate of collection only slows a short run down.
    gc.set_threshold(100_000)

    # Some dependencies load only when they are used, so any step may find one missing.
    try:
        from archbuild.integrations.cmake.steps import main

        status = main(*sys.argv[1:])
        # As it exits, Python would search all those objects for garbage several times.
        gc.freeze()
        sys.exit(status)
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: {sys.executable} lacks the module {error.name}, which archbuild needs.\n"
            "  Pass -DARCHBUILD_PYTHON=<the Python that archbuild is installed in> to CMake."
        )
