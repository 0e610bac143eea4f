"""A real compile command, as a build tool has written it, and the commands that archbuild derives from one.

The compile wrapper imports this for every compile, so it imports little itself and never asks a compiler anything.
"""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from archbuild.compilers.options import Option, Options, Role
from archbuild.compilers.splitting import split_as_nvcc, split_as_shell
from archbuild.compilers.syntax import CLANG, NVCC
from archbuild.errors import ArchbuildError

Family = Literal["nvcc", "clang", "host"]
"""The kind of compile. "clang" is clang or hipcc on a GPU source, and "host" any GCC-like compiler on host code."""

NVCC_PREPEND = "NVCC_PREPEND_FLAGS"
NVCC_APPEND = "NVCC_APPEND_FLAGS"
RANDOM_SEED = "--frandom-seed"
_INCLUDE_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_READ_BY_EVERY_COMPILER = (*_INCLUDE_PATH_VARIABLES, "CCC_OVERRIDE_OPTIONS", "COMPILER_PATH", "GCC_EXEC_PREFIX")
COMPILER_VARIABLES: Mapping[Family, tuple[str, ...]] = {
    "host": _READ_BY_EVERY_COMPILER,
    "nvcc": (*_READ_BY_EVERY_COMPILER, "CUDAFE_FLAGS", "INCLUDES", "NVCC_CCBIN", "PTXAS_FLAGS", "SYSTEM_INCLUDES"),
    "clang": (
        *_READ_BY_EVERY_COMPILER,
        *("DEVICE_LIB_PATH", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "HIP_PATH", "HIPCC_COMPILE_FLAGS_APPEND"),
        "ROCM_PATH",
    ),
}
"""The environment variables that change what a compiler makes, apart from the two that `with_nvcc_variables` takes."""

DEPENDENCY_ROLES = (Role.DEPENDENCIES, Role.DEPENDENCY_FILE, Role.DEPENDENCY_TARGET)
_INCLUDE_ROLES = (Role.QUOTE_INCLUDE_DIR, Role.INCLUDE_DIR, Role.SYSTEM_INCLUDE_DIR)
OF_ONE_RUN = (*DEPENDENCY_ROLES, Role.COMPILE_ONLY, Role.LANGUAGE, Role.OUTPUT, Role.SIDE_OUTPUT, Role.THREADS)
"""The options that say what one run of nvcc is to make, and where."""
_PREPROCESS_ONLY = "-E"
_SHELL_CHARACTERS = frozenset("\\$`;&|<>")
_SOURCE_SUFFIX = re.compile(r"\.(?:cu|cuh|hip|c|cc|cpp|cxx|c\+\+|C)$")


class CompileCommand(NamedTuple):
    """One run of a compiler on one source."""

    family: Family
    program: str
    options: Options
    """All arguments after the program, the source among them."""
    directory: Path
    """The working directory, from which relative paths start."""

    @classmethod
    def parse(cls, family: Family, arguments: Sequence[str], directory: Path) -> "CompileCommand":
        syntax = NVCC if family == "nvcc" else CLANG
        return cls(family, arguments[0], syntax.parse(arguments[1:], directory), directory)

    @property
    def arguments(self) -> list[str]:
        return [self.program, *self.options.arguments]

    @property
    def source(self) -> str | None:
        option = self._source_option
        return option.path if option else None

    @property
    def output(self) -> str | None:
        return self._value(Role.OUTPUT)

    @property
    def depfile(self) -> str | None:
        """Where the build tool expects the dependency file, if it asks for one."""
        if not self.options.last(Role.DEPENDENCIES):
            return None
        return self._value(Role.DEPENDENCY_FILE) or f"{os.path.splitext(self.output or '')[0]}.d"

    @property
    def depfile_target(self) -> str | None:
        return self._value(Role.DEPENDENCY_TARGET) or self.output

    @property
    def wants_phony_targets(self) -> bool:
        """Whether make should find an empty rule for each header, so that a deleted one is no error."""
        return any(option.arguments[0] in ("-MP", "--generate-dependency-targets") for option in self.options.items)

    @property
    def architecture_options(self) -> list[str]:
        return [str(option) for option in self.options.find(Role.ARCHITECTURE)]

    @property
    def enables_tile(self) -> bool:
        return not {"--enable-tile", "-enable-tile"}.isdisjoint(self.options.expanded().arguments)

    @property
    def disables_assertions(self) -> bool:
        return any(option.value.partition("=")[0] == "NDEBUG" for option in self.options.expanded().find(Role.DEFINE))

    @property
    def files_in_options(self) -> list[str]:
        """The inputs that no dependency file lists, such as an options file, a bitcode library or GCC's specs.

        Any part of an option that is the path of a file counts, since each tool behind the compiler has its own syntax.
        """
        names = [option.path for option in self.options.find(Role.OPTIONS_FILE)]
        for option in self.options.find(Role.OTHER, Role.INPUT):
            for text in (option.path, *option.arguments):
                names += [text.partition("=")[2], text.removeprefix("@"), *re.split(r"[\s\"',=@]+", text)]
        paths = dict.fromkeys(os.path.normpath(self.directory / name) for name in names if name[:1] not in "-")
        own = {os.path.normpath(self.directory / (name or "")) for name in (self.source, self.output)}
        return [path for path in paths if path not in own and os.path.isfile(path)]

    def programs(self, environ: Mapping[str, str]) -> list[str]:
        """The compiler, and for nvcc its host compiler too."""
        if self.family != "nvcc":
            return [self.program]
        return [self.program, self._value(Role.HOST_COMPILER) or environ.get("NVCC_CCBIN") or "gcc"]

    def include_directories(self, environ: Mapping[str, str]) -> list[str]:
        """The directories that it searches for headers, apart from the compiler's built-in ones."""
        found = [option.path for option in self.options.find(*_INCLUDE_ROLES)]
        if self.family == "nvcc":
            found = [part for path in found for part in path.split(",")]
        for name in _INCLUDE_PATH_VARIABLES:
            found += filter(None, environ.get(name, "").split(os.pathsep))
        return found

    def with_nvcc_variables(self, environ: Mapping[str, str]) -> tuple["CompileCommand", dict[str, str]]:
        """Moves the options in NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS onto the command, where a cache sees them.

        The number of threads stays in the environment that is returned, since it does not change the object.
        """
        if self.family != "nvcc":
            return self, dict(environ)
        before, after = (NVCC.parse(split_as_nvcc(environ.get(name, ""))) for name in (NVCC_PREPEND, NVCC_APPEND))
        rest = {name: value for name, value in environ.items() if name not in (NVCC_PREPEND, NVCC_APPEND)}
        if threads := after.last(Role.THREADS) or before.last(Role.THREADS):
            rest[NVCC_APPEND] = str(threads)
        items = (*before.without(Role.THREADS).items, *self.options.items, *after.without(Role.THREADS).items)
        return self._replace(options=Options(items)), rest

    def expanded(self) -> "CompileCommand":
        """The command with the content of each options file in that file's place."""
        return self._replace(options=self.options.expanded())

    def as_text(self) -> "CompileCommand":
        """The command with its options protected from the shell that nvcc runs its steps in."""
        return self._replace(options=protected_from_nvccs_shell(self.options)) if self.family == "nvcc" else self

    def refuse_unprotected_options(self) -> None:
        """Raises ArchbuildError for what `as_text` cannot reach, since it is in an options file."""
        for file in self.options.find(Role.OPTIONS_FILE) if self.family == "nvcc" else ():
            for option in Options(file.in_file).find(Role.DEFINE):
                if re.search(r"(?<!\\)[$`]", option.value):
                    raise ArchbuildError(
                        f"{file.path} holds {option}, which nvcc would give to a shell to expand.\n"
                        "Move that option to the command line, or define the macro in a header."
                    )

    def with_depfile(self, path: str) -> "CompileCommand":
        """Has every header written to `path`, the system's too, under a target that is the same for each compile."""
        # nvcc refuses to do that while it only preprocesses.
        if self.family == "nvcc" and _PREPROCESS_ONLY in self.options.arguments:
            return self
        return self._changed(DEPENDENCY_ROLES, ["-MD", "-MT", "object", "-MF", path])

    def with_architectures(self, arguments: Sequence[str]) -> "CompileCommand":
        return self._changed([Role.ARCHITECTURE], arguments)

    def with_section_for_each_symbol(self) -> "CompileCommand":
        """Then every reference in the host's code is a relocation, so that the object shows what launches what."""
        options = ["-ffunction-sections", "-fdata-sections"]
        if self.family == "clang":
            return self._changed([], [argument for option in options for argument in ("-Xarch_host", option)])
        # NVIDIA's own host compiler refuses these options.
        takes_them = self.family == "nvcc" and not (self._value(Role.HOST_COMPILER) or "").endswith("nvc++")
        return self._changed([], [f"-Xcompiler={','.join(options)}"]) if takes_them else self

    def with_random_seed(self, seed: str) -> "CompileCommand":
        """Fixes the number from which the compiler names a file's private symbols.

        nvcc takes its process id, if the file defines no external function. clang takes a hash of the command, which
        names the wrapper's scratch directory: https://clang.llvm.org/docs/ClangCommandLineReference.html#cmdoption-clang-cuid
        """
        option = RANDOM_SEED if self.family == "nvcc" else "-cuid"
        is_given = any(option[1:] + "=" in f"{argument}=" for argument in self.options.expanded().arguments)
        return self if is_given else self._changed([], [f"{option}={seed}"])

    def variables_for_compile(self, environ: Mapping[str, str], step_times: Path) -> dict[str, str]:
        """Has the compiler write the time of each step, and name its temporary files the same way in every build.

        The name of nvcc's file for the host compiler ends up in the object. These settings are not on the command,
        where a cache would hash them.
        """
        if self.family == "clang":
            # https://clang.llvm.org/docs/UsersManual.html#cmdoption-fproc-stat-report
            return {"CC_PRINT_PROC_STAT": "1", "CC_PRINT_PROC_STAT_FILE": str(step_times.absolute())}
        if self.family != "nvcc" or self.options.last(Role.SIDE_OUTPUT):
            return {}
        is_plain = re.compile(r"[\w./+-]+").fullmatch
        options = [environ.get(NVCC_APPEND, "")]
        options += ["--objdir-as-tempdir"] if is_plain(self.output or "") else []
        options += [f"--time={step_times}"] if is_plain(str(step_times)) else []
        return {NVCC_APPEND: " ".join(filter(None, options))}

    def for_one_image(self, options: Sequence[str], output: str, *, preprocess: bool) -> "CompileCommand":
        """A command for the GPU's pass alone. It writes the preprocessed source, or a listing with line numbers."""
        if self.family == "nvcc":
            task = ["-E"] if preprocess else ["-ptx", "-lineinfo"]
        else:
            task = ["--cuda-device-only", *(["-E"] if preprocess else ["-S", "-gline-tables-only", "-fno-gpu-rdc"])]
        return self.with_architectures(options).preprocessing([*task, "-w", "-o", output])

    def without_inlining(self, output: str) -> "CompileCommand":
        """A compile by nvcc in which each host function that is called has a symbol."""
        return self._changed(
            [*DEPENDENCY_ROLES, Role.OUTPUT, Role.SIDE_OUTPUT], ["-Xcompiler=-fno-inline", "-o", output]
        )

    def renaming_include_dirs(self, rename: Callable[[str], str | None]) -> "CompileCommand":
        """`rename` gives each include directory a path that is the same in every build, or None to drop it."""
        items: list[Option] = []
        for option in self.options.items:
            # CMake's Makefiles keep nvcc's include directories in an options file.
            holds_directories = option.in_file and all(each.role in _INCLUDE_ROLES for each in option.in_file)
            items += option.in_file if holds_directories else [option]
        return self._replace(options=Options(tuple(items)).renaming_include_dirs(rename))

    def for_compile_cache(self) -> "CompileCommand":
        """The command in a form that ccache can find again from another build directory."""
        # ccache takes `-gencode=` for a `-g` option, and then hashes the working directory.
        arguments = [re.sub(r"^-gencode=", "--generate-code=", argument) for argument in self.options.arguments]
        return self.parse(self.family, [self.program, *arguments], self.directory)

    def listing_dependencies(self, depfile: str, *, quickly: bool = False) -> "CompileCommand":
        """A command that only preprocesses, and writes `depfile`. With clang, that file has the host's pass alone.

        `quickly` skips macro expansion outside directives, which only GCC can do as nvcc's host compiler:
        https://gcc.gnu.org/onlinedocs/gcc/Preprocessor-Options.html#index-fdirectives-only
        """
        # hipcc 5 skips the device passes under -M.
        task = ["-E", "-MD"] if self.family == "clang" else ["-M"]
        if quickly:
            task.append("-Xcompiler=-fdirectives-only")
        return self.preprocessing([*task, "-MT", "object", "-MF", depfile])

    def preprocessing(self, task: Sequence[str] = ("-E",)) -> "CompileCommand":
        """A command that writes the preprocessed source to stdout."""
        relocatable = ["-rdc=true"] if self.family == "nvcc" and self.options.relocatable else []
        dropped = [*DEPENDENCY_ROLES, Role.COMPILE_ONLY, Role.OUTPUT, Role.SIDE_OUTPUT]
        # nvcc's -dc both makes code relocatable and asks for an object.
        items = tuple(option for option in self.options.items if option.arguments[0] != _PREPROCESS_ONLY)
        command = self._replace(options=Options(items))
        return command._changed([*dropped, Role.RELOCATABLE] if relocatable else dropped, [*relocatable, *task])

    def code_options(self, unread_macros: Collection[str] = ()) -> list[str]:
        """nvcc's options that could change the code, given the same files to read and the same architectures."""
        dropped = (*OF_ONE_RUN, *_INCLUDE_ROLES, Role.ARCHITECTURE, Role.HOST_COMPILER, Role.OPTIMISATION)
        kept = self._without_source().options.expanded().without(*dropped).without_macros(unread_macros)
        return [argument for argument in kept.arguments if argument != "-g"]

    def listing_steps(self, unread_macros: Collection[str]) -> "CompileCommand":
        """A dry run of nvcc, with only the options that could change the code."""
        # nvcc's -O is for the host's code. The GPU's passes see only whether it defines __OPTIMIZE__.
        level = ["-O2"] if self._value(Role.OPTIMISATION) not in (None, "0") else []
        tools = self.options.only(Role.HOST_COMPILER, Role.ARCHITECTURE).arguments
        task = ["--dryrun", "-c", "-x", "cu", os.devnull]
        arguments = [self.program, *self.code_options(unread_macros), *level, *tools, *task]
        return self.parse(self.family, arguments, self.directory)

    def with_poisoned_macros(self, names: Collection[str], header: Path) -> "CompileCommand":
        """Writes `header`, under which any use of these macros is an error, even through a name that is pasted.

        https://gcc.gnu.org/onlinedocs/cpp/Pragmas.html#index-_0023pragma-GCC-poison
        """
        header.write_text(f"#pragma GCC poison {' '.join(names)}\n", encoding="utf-8")
        arguments = [self.program, "-include", str(header), *self.options.without_macros(names).arguments]
        return self.parse(self.family, arguments, self.directory)

    def for_trial(self, directory: Path, step_times: Path) -> "CompileCommand":
        """A compile by nvcc that leaves the result of each step in `directory`, and the host's code in host.s."""
        keeping = ["--keep", "--keep-dir", str(directory), "--time", str(step_times)]
        task = [*keeping, "-Xcompiler=-S,-g0,-fno-lto", "-w", "-x", "cu", "-c"]
        return self._changed(OF_ONE_RUN, [*task, "-o", str(directory / "host.s")])

    def preprocessing_each_pass(self, directory: Path, *, with_directives: bool = False) -> "CompileCommand":
        """Leaves each pass's text in a .ii file. `with_directives` keeps every #define, #undef and #include in it."""
        directives = ["-dD", "-dI"] if with_directives else []
        if self.family != "nvcc":
            return self._with_host_options(directives).preprocessing(["-E", "-o", str(directory / "host.ii")])
        # nvcc's -E shows only one pass.
        task = ["-M", "-MF", str(directory / "dependencies"), "--keep", "--keep-dir", str(directory), "-x", "cu"]
        return self._with_host_options(directives)._changed([Role.LANGUAGE], []).preprocessing(task)

    def assembling(self, ptx: Path, output: Path) -> "CompileCommand":
        """Runs ptxas alone, with the options that it gets in this compile."""
        return self._without_source()._changed(OF_ONE_RUN, ["-cubin", str(ptx), "-o", str(output)])

    def for_host_listing(self, output: Path, generated: Path | None = None) -> "CompileCommand":
        """Writes unoptimised assembly with line numbers, in which each call shows the overload that was chosen.

        For nvcc, `generated` is the C++ file that an earlier compile has made for the host compiler.
        """
        listing = ["-S", "-O0", "-g0", "-g1", "-fno-lto", "-fno-verbose-asm"]
        if not generated:
            kept = self._changed([*DEPENDENCY_ROLES, Role.COMPILE_ONLY, Role.OUTPUT], ["-w", "-o", str(output)])
            return kept._with_host_options(listing)
        # That file is preprocessed already.
        dropped = [*OF_ONE_RUN, Role.ARCHITECTURE, Role.DEFINE, Role.OPTIMISATION, Role.PRE_INCLUDE, Role.RELOCATABLE]
        task = ["-w", "-x", "c++", "-c", str(generated), "-o", str(output)]
        return self.expanded()._without_source()._changed(dropped, task)._with_host_options(listing)

    def within_copy(self, top: Path, moved: Callable[[str], str]) -> "CompileCommand":
        """The command for a copy of the file system under `top`. `moved` gives the path that each input has then."""
        expanded = self.expanded()
        source = expanded._source_option
        items = [
            option.with_value(moved(option.path))
            if option is source or option.role in (*_INCLUDE_ROLES, Role.PRE_INCLUDE)
            else option
            for option in expanded.options.items
        ]
        directory = Path(f"{top}{os.path.realpath(self.directory)}")
        command = self._replace(options=Options(tuple(items)), directory=directory)
        return command._with_host_options([f"-fmacro-prefix-map={top}="])

    def _with_host_options(self, options: Sequence[str]) -> "CompileCommand":
        return self._changed([], [f"-Xcompiler={each}" for each in options] if self.family == "nvcc" else options)

    def on_source(self, source: str, output: str, more: Sequence[str] = ()) -> "CompileCommand":
        """The same options, and `more`, for another source, of which only the symbols are wanted."""
        language = ["-x", "cu"] if self.family == "nvcc" and not self.options.last(Role.LANGUAGE) else []
        dropped = [*DEPENDENCY_ROLES, Role.OUTPUT, Role.SIDE_OUTPUT]
        # With link-time optimisation, the object would have no symbol table.
        plain = "-Xcompiler=-fno-lto" if self.family == "nvcc" else "-fno-lto"
        return self._without_source()._changed(dropped, [*more, plain, *language, source, "-o", output])

    def on_host_source(self, source: str) -> "CompileCommand":
        """The same compiler and object, for a C++ source with no GPU code and no options."""
        kept = self.options.only(Role.HOST_COMPILER, Role.TOOLCHAIN, Role.OUTPUT, *DEPENDENCY_ROLES).arguments
        family: Family = "nvcc" if self.family == "nvcc" else "host"
        return self.parse(family, [self.program, *kept, "-x", "c++", "-c", source], self.directory)

    def _without_source(self) -> "CompileCommand":
        source = self._source_option
        return self._replace(options=Options(tuple(each for each in self.options.items if each is not source)))

    @property
    def _source_option(self) -> Option | None:
        """The value of an option that the parser does not know looks like an input too."""
        inputs = [each for each in self.options.items if each.role is Role.INPUT]
        files = [each for each in inputs if os.path.isfile(self.directory / each.path)]
        likely = [each for each in files if _SOURCE_SUFFIX.search(each.path)] or files
        return likely[-1] if likely else None

    def _value(self, role: Role) -> str | None:
        option = self.options.last(role)
        return option.path if option else None

    def _changed(self, dropped: Iterable[Role], added: Sequence[str]) -> "CompileCommand":
        return self.parse(
            self.family, [self.program, *self.options.without(*dropped).arguments, *added], self.directory
        )


def arguments_of_steps(dry_run: str) -> list[str]:
    """The arguments of each step in the output of `nvcc --dryrun`, without what differs between machines or runs."""
    arguments = []
    for step in re.findall(r"(?m)^#\$ (?!\w+=)(.*)$", dry_run):
        macro_follows = False
        for argument in split_as_shell(step)[1:]:
            is_a_location = "/" in argument or "tmpxft_" in argument or argument == "-isystem"
            if macro_follows or argument.startswith("-D") or not is_a_location:
                arguments.append(argument)
            macro_follows = argument == "-D"
    return arguments


def protected_from_nvccs_shell(options: Options) -> Options:
    """Escapes what a shell would otherwise expand or run. What is escaped already stays as it is.

    nvcc removes one level of backslashes from the value of a list option, such as -D or -Xcompiler, and pastes the
    result into a shell command: a macro between double quotes, and a tool's options with none. Its list syntax is in
    https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#command-option-types-and-notation
    """
    if sys.platform == "win32":
        return options
    return Options(tuple(map(_protected, options.items)))


def _protected(option: Option) -> Option:
    if _SHELL_CHARACTERS.isdisjoint(str(option)):
        return option
    if option.role in (Role.DEFINE, Role.UNDEFINE):
        # nvcc would drop the backslash of a C escape such as \n.
        value = re.sub(r"(?<!\\)\\(?=(?:\\\\)*[A-Za-z0-9])", r"\\\\", option.value)
        return option.with_value(_escaped(value, "$`", "\\\\"))
    if option.role is not Role.OTHER:
        return option
    if option.value:
        return option.with_value(_escaped_outside_quotes(option.value, "\\\\"))
    # An option that nvcc does not know goes to the host compiler with its backslashes intact.
    return option._replace(arguments=(_escaped_outside_quotes(option.arguments[0], "\\"), *option.arguments[1:]))


def _escaped_outside_quotes(text: str, escape: str) -> str:
    def protect(part: re.Match[str]) -> str:
        if part["literal"]:
            return part[0]
        return _escaped(part[0], "$`" if part["quoted"] else "$`;&|<>", escape)

    return re.sub(r"""(?P<literal>'[^']*')|(?P<quoted>"[^"]*")|[^'"]+""", protect, text)


def _escaped(text: str, characters: str, escape: str) -> str:
    """`escape` is what reaches the shell as one backslash."""

    def protect(match: re.Match[str]) -> str:
        is_escaped = len(match[1]) // len(escape) % 2 == 1
        return match[0] if is_escaped else escape + match[0]

    return re.sub(rf"(\\*)[{characters}]", protect, text)
