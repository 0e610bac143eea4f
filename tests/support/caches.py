"""Real compile caches, each with a store of its own."""

import json
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import toolchains
from support.projects import run


class Ccache:
    def __init__(self, directory):
        self.program, self.env = toolchains.program("ccache"), {"CCACHE_DIR": directory / "ccache"}

    def hits_and_misses(self):
        counts = dict(re.findall(r"(\w+)\t(\d+)", run(self.program, "--print-stats", env=self.env).stdout))
        run(self.program, "--zero-stats", env=self.env)
        return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"]), int(counts["cache_miss"])

    def stop(self):
        pass


class Sccache:
    def __init__(self, directory):
        self.program = toolchains.sccache()
        self.env = {"SCCACHE_DIR": directory / "sccache", "SCCACHE_SERVER_UDS": directory / "socket"}
        run(self.program, "--start-server", env=self.env)

    def hits_and_misses(self):
        stats = json.loads(run(self.program, "--show-stats", "--stats-format=json", env=self.env).stdout)["stats"]
        run(self.program, "--zero-stats", env=self.env)
        return tuple(
            sum(count for kind, count in stats[name]["counts"].items() if kind != "C/C++")
            for name in ("cache_hits", "cache_misses")
        )

    def stop(self):
        run(self.program, "--stop-server", env=self.env)


@contextmanager
def started_cache(name):
    # Short, as a home is: GCC spells a system header by its real path where that is shorter than the link's.
    with tempfile.TemporaryDirectory() as directory:
        started = {"ccache": Ccache, "sccache": Sccache}[name](Path(directory))
        started.env["XDG_CACHE_HOME"] = directory
        try:
            yield started
        finally:
            started.stop()
