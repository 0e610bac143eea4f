"""A file lock that serialises builds in one source tree. Two at once could each ship the other's objects."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from archbuild import log
from archbuild.machine.environment import changed_environment

START_TIME = time.time()
"""When this process first asked for the lock, which is before any of its build commands ran."""

_HOLDER_VARIABLE = "_ARCHBUILD_LOCK"
"""Names the lock that a parent process holds. A build that starts another in its own tree must not wait for itself."""


@contextmanager
def locking_source_tree(root: Path) -> Iterator[None]:
    """Waits until no other build has the project in this directory, and keeps others waiting until the block ends."""
    from filelock import FileLock, Timeout

    path = root.resolve() / "build" / "archbuild.lock"
    with ExitStack() as stack:
        if os.environ.get(_HOLDER_VARIABLE) != str(path):
            lock = FileLock(path)
            try:
                path.parent.mkdir(exist_ok=True)
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    print(f"archbuild: waiting for another build in {root} to end", file=sys.stderr, flush=True)
                    stack.enter_context(lock.acquire())
            except (OSError, NotImplementedError) as error:
                # A tree that cannot be written is built elsewhere.
                log.debug("This source tree cannot be locked: %s", error)
            stack.enter_context(changed_environment({_HOLDER_VARIABLE: str(path)}))
        yield
