"""Runs the `archbuild` command, for `python -m archbuild`."""

import sys

from archbuild.cli.main import main

# The processes that read binaries import this module too.
if __name__ == "__main__":
    sys.exit(main())
