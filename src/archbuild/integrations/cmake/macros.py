"""Gives the plan's macros to the sources of CMake's targets, through the header wherever that is sure to work."""

from archbuild.compilers import cxx
from archbuild.generated import macros
from archbuild.hardware.facts import language_of
from archbuild.integrations.cmake import graph
from archbuild.integrations.cmake.description import GPU_LANGUAGES, CMakeTarget, Description
from archbuild.integrations.cmake.script import conditional, is_true
from archbuild.model.records import MACROS_HEADER
from archbuild.pipeline import Resolved

_HOST_LANGUAGES = ("C", "CXX")
_PRECOMPILED_HEADERS = ("PRECOMPILE_HEADERS", "INTERFACE_PRECOMPILE_HEADERS", "PRECOMPILE_HEADERS_REUSE_FROM")


class TargetMacros:
    """How one target gets the macros."""

    def __init__(self, cmake: Description, target: CMakeTarget, resolved: Resolved) -> None:
        self._cmake = cmake
        self._target = target
        self._compiler = resolved.compiler
        self._plan = plan = resolved.plan
        settings = [target.settings, *(other.settings for other in graph.dependencies(cmake, target))]
        has_precompiled_header = any(each[name] for each in settings for name in _PRECOMPILED_HEADERS)
        texts = " ".join(text for each in settings for text in each.values())
        has_own_first_header = has_precompiled_header or cxx.may_pre_include(texts)
        # A header of the project's that is read first must see the macros, and must stay first to be precompiled.
        self._uses_header = not (has_own_first_header and macros.fit_a_command(plan.defines))

    def definitions(self) -> list[str]:
        """The items to add to the target's COMPILE_DEFINITIONS."""
        if not self._uses_header:
            return [f"{macro}=1" for macro in self._plan.defines]
        definitions = [f"{macro}=1" for macro in self._plan.macros_in_every_command]
        # The compiler of a language such as Fortran has no option that includes a header.
        if others := [name for name in self._cmake.languages if name not in (*_HOST_LANGUAGES, *GPU_LANGUAGES)]:
            condition = f"$<COMPILE_LANGUAGE:{','.join(others)}>"
            definitions += [conditional(condition, [f"{macro}=1"]) for macro in self._plan.macros_in_header]
        return definitions

    def options(self) -> list[str]:
        """The items to put at the start of the target's COMPILE_OPTIONS."""
        if not self._uses_header:
            return []
        on_gpu = self._compiler.pre_include_option(MACROS_HEADER)
        on_host = cxx.pre_include_options(MACROS_HEADER, for_msvc=is_true(self._target.settings["MSVC"]))
        return [
            conditional(f"$<COMPILE_LANGUAGE:{language_of(self._plan.toolkit.platform)}>", [on_gpu]),
            conditional(f"$<COMPILE_LANGUAGE:{','.join(_HOST_LANGUAGES)}>", [f"SHELL:{' '.join(on_host)}"]),
        ]
