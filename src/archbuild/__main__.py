import sys

from archbuild.cli.main import main

sys.exit(main())
