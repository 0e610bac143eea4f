"""Runs the `archbuild` command, for `python -m archbuild`."""

import sys

from archbuild.cli.main import main

sys.exit(main())
