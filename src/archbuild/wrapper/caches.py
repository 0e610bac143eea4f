"""Configures ccache and sccache so that a hit is the object that the compiler would have made.

Left alone, ccache hashes `nvcc -E`, which is the text of one architecture's pass. An edit that matters only to another
architecture, or only to the host, then gets the old object. Its depend mode hashes every file in the dependency file
instead: https://ccache.dev/manual/latest.html#_the_depend_mode

All settings go through the environment, so they also reach a cache that is hidden in a script.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from archbuild.compilers.commands import CompileCommand
from archbuild.wrapper.inputs import InputReader
from archbuild.wrapper.workspace import SCRATCH_VARIABLE, Workspace

SCCACHE_KEY = "SCCACHE_C_CUSTOM_CACHE_BUSTER"
"""The variable whose value sccache adds to its keys."""
_FIRST_SOUND_SCCACHE = (0, 9, 1)
"""Earlier ones trust `nvcc -E` too: https://github.com/mozilla/sccache/pull/2300"""
_UNSOUND_CACHES = ("buildcache",)
_USERS_PREFIX_VARIABLE = "_ARCHBUILD_CCACHE_PREFIX"


class Caches(NamedTuple):
    """The launcher of one compile, and the compile caches that can be seen in it or behind the compiler's name."""

    launcher: tuple[str, ...] = ()
    ccache: str | None = None
    sccache: str | None = None
    bypassed: str = ""
    """Why a cache was taken out of the launcher, as a clause."""

    @classmethod
    def find(cls, launcher: Sequence[str], command: CompileCommand, environ: Mapping[str, str]) -> "Caches":
        """Leaves out a cache that cannot be made correct for this compile."""
        programs = {}
        for argument in (command.program, *launcher):
            # A cache can pose as the compiler through a link: https://ccache.dev/manual/latest.html#_run_modes
            if found := shutil.which(argument, path=environ.get("PATH")):
                programs[Path(os.path.realpath(found)).name] = os.path.realpath(found)
        sccache = programs.get("sccache")
        if command.family != "host":
            if unsound := next(filter(programs.get, _UNSOUND_CACHES), None):
                return cls(bypassed=f"{unsound} does not hash the source that each GPU architecture sees")
            if sccache and _version_of(sccache, environ) < _FIRST_SOUND_SCCACHE:
                return cls(sccache=sccache, bypassed="sccache before 0.9.1 hashes one GPU architecture's source alone")
        return cls(tuple(launcher), programs.get("ccache"), sccache)

    @property
    def may_cache(self) -> bool:
        return bool(self.launcher or self.ccache or self.sccache)

    def needs_inputs_in_key(self, command: CompileCommand, environ: Mapping[str, str]) -> bool:
        """Whether sccache may answer the compile with old code or an old dependency file, and give no sign of it.

        Its direct mode does not see a new header that hides an old one, and a hit brings back the dependency file that
        was stored, which for clang has the host's pass alone. For nvcc it runs every preprocessor afresh.
        https://github.com/mozilla/sccache/blob/main/docs/Local.md#preprocessor-cache-mode
        """
        if command.family == "nvcc" or self.bypassed:
            return False
        if self.sccache or self.ccache or command.family == "clang":
            return bool(self.sccache)
        # Either could start sccache. With clang, the missing list of headers would show that afterwards.
        return bool(self.launcher) or _is_script(shutil.which(command.program, path=environ.get("PATH")))

    def environment(
        self, command: CompileCommand, workspace: Workspace, scratch: Path, environ: Mapping[str, str]
    ) -> dict[str, str]:
        """The environment in which to start the launcher and the compiler."""
        key = workspace.cache_key(command, environ, InputReader())
        (scratch / "key").write_text(key, encoding="ascii")
        config = self._ccache_config(environ)
        result = {
            **environ,
            SCRATCH_VARIABLE: str(scratch),
            _USERS_PREFIX_VARIABLE: config["prefix_command"],
            # With a key of archbuild's own, no entry can match that an unsound build has stored.
            "CCACHE_EXTRAFILES": os.pathsep.join(filter(None, (config["extra_files_to_hash"], str(scratch / "key")))),
            SCCACHE_KEY: environ.get(SCCACHE_KEY, "") + key,
        }

        # On a miss, ccache starts the compiler through this wrapper again, which completes the dependency file.
        script = str(workspace.script_for_ccache.absolute())
        if re.search(r"\s", script):
            # ccache splits the setting at spaces.
            for name in filter(result.get, ("PATH", "CCACHE_PATH")):
                result[name] += os.pathsep + os.path.dirname(script)
            script = workspace.script_for_ccache.name
        result["CCACHE_PREFIX"] = script
        if self.bypassed:
            result["SCCACHE_RECACHE"] = "1"
        if command.family == "host":
            return result

        for name in ("CCACHE_NODEPEND", "CCACHE_NODIRECT", "CCACHE_NOCPP2"):
            result.pop(name, None)
        # ccache stores nothing if a header is under a second old, as generated ones are. The wrapper checks each hit.
        # https://ccache.dev/manual/latest.html#config_sloppiness
        sloppiness = filter(None, (config["sloppiness"], "include_file_ctime", "include_file_mtime"))
        return result | {
            "CCACHE_DEPEND": "1",
            "CCACHE_DIRECT": "1",
            "CCACHE_CPP2": "1",
            "CCACHE_SLOPPINESS": ",".join(sloppiness),
            # If ccache turns to its preprocessor mode all the same, this fails, and it compiles without its cache.
            "CCACHE_PREFIX_CPP": shutil.which("false", path=os.defpath) or "false",
        }

    def _ccache_config(self, environ: Mapping[str, str]) -> dict[str, str]:
        """The user's values of the settings that archbuild adds to."""
        variables = {"prefix_command": "PREFIX", "extra_files_to_hash": "EXTRAFILES", "sloppiness": "SLOPPINESS"}
        config = {key: environ.get(f"CCACHE_{name}", "") for key, name in variables.items()}
        if self.ccache:
            config.update(re.findall(r"(?m)^\(.*?\) (\w+) = (.*)$", _ask(self.ccache, "-p", environ)))
        return config


def below_ccache(environ: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """For the wrapper that ccache has started: the user's prefix, such as distcc, and the compiler's environment."""
    return environ[_USERS_PREFIX_VARIABLE].split(), {**environ, "CCACHE_DISABLE": "1", "CCACHE_PREFIX": ""}


def _is_script(program: str | None) -> bool:
    with suppress(OSError), open(program or "", "rb") as file:
        return file.read(2) == b"#!"
    return False


def _version_of(program: str, environ: Mapping[str, str]) -> tuple[int, ...]:
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", _ask(program, "--version", environ))
    return tuple(map(int, version.groups())) if version else ()


def _ask(program: str, option: str, environ: Mapping[str, str]) -> str:
    with suppress(OSError):
        return os.fsdecode(subprocess.run([program, option], env=environ, capture_output=True, check=False).stdout)
    return ""
