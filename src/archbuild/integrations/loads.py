"""Estimates how much work each compile is, so that a build can share out its cores."""

import os
from collections.abc import Sequence
from functools import cache

from archbuild.compilers.interface import BuildCompiler
from archbuild.machine.schedule import Load
from archbuild.model.plan import SourcePlan
from archbuild.sources.includes import IncludeFinder

_IMPLICIT_HEADER_BYTES = 2**20
_MOST_BYTES_OF_A_LIGHT_PASS = 2 * _IMPLICIT_HEADER_BYTES
_OWN_CODE_WEIGHT = 20
"""A source's own code is all compiled, while most of a header is only parsed."""


class Loads:
    """Goes by the bytes that a compile reads."""

    def __init__(self, finder: IncludeFinder, compiler: BuildCompiler) -> None:
        self._compiler = compiler
        self._finder_for = cache(finder.with_dirs)
        self._header_bytes = cache(self._add_up_headers)

    def on_host(self, source: str, directories: Sequence[str]) -> Load:
        cost = self._one_pass(source, tuple(directories))
        return Load(cost, is_light=cost < _MOST_BYTES_OF_A_LIGHT_PASS)

    def on_gpu(self, source: str, directories: Sequence[str], planned: SourcePlan) -> Load:
        one_pass = self.on_host(source, directories)
        # The host's side of a source is one more pass over it.
        cost = (planned.front_end_runs + 1) * one_pass.cost
        return Load(cost, self._compiler.most_threads(len(planned.device_images)), one_pass.is_light)

    def _one_pass(self, source: str, directories: tuple[str, ...]) -> int:
        finder = self._finder_for(directories)
        path = os.path.abspath(source)
        headers = self._header_bytes(directories, finder.includes_of(path))
        return _IMPLICIT_HEADER_BYTES + headers + _OWN_CODE_WEIGHT * finder.scan(path).size

    def _add_up_headers(self, directories: tuple[str, ...], included: tuple[str, ...]) -> int:
        """Thousands of sources may start with the same #include lines."""
        finder = self._finder_for(directories)
        return sum(finder.scan(path).size for path in finder.closure(*included))
