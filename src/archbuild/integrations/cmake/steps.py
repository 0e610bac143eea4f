"""The steps for which the CMake package starts Python.

Most of a step's time goes into imports, and the build waits for it. So each loads only the modules that it needs.
"""

import os
from collections.abc import Callable
from pathlib import Path

from archbuild import log
from archbuild.errors import ArchbuildError, report


def main(step: str, request_file: str, *details: str) -> int:
    """Takes one step, and gives the status to exit with."""
    request = Path(request_file)
    try:
        log.enable_if_asked(os.environ)
        if step == "check-generated":
            from archbuild.integrations.cmake import generated_sources

            generated_sources.check(request)
        elif step in ("after-link", "after-install"):
            from archbuild.integrations.cmake import after_build

            # An empty argument would be lost, so each has a name in front.
            configuration, *values = (detail.partition("=")[2] for detail in details)
            take_step: Callable[..., None] = (
                after_build.after_link if step == "after-link" else after_build.after_install
            )
            take_step(request / f"files-{configuration}", *values)
        else:
            from archbuild.integrations.cmake import bridge

            bridge.respond(step, request)
    except ArchbuildError as error:
        return report(error)
    return 0
