"""The settings model: every key of `[tool.archbuild]`, with the kind of value that it takes and what it means.

The reader takes its keys from here, and so do the JSON schema and the manual. A new key is added here alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args

from archbuild.config.flags import read_flags
from archbuild.config.table import Table
from archbuild.hardware.facts import PLATFORMS
from archbuild.model.project import Compression, Cover, IfEmpty, Ptx

_Value = TypeVar("_Value")
_Choice = TypeVar("_Choice", bound=str)

Schema = dict[str, Any]


@dataclass(frozen=True)
class Kind(Generic[_Value]):
    """A kind of value: how it is read from a table, and how the schema describes it."""

    read: Callable[[Table, str], _Value]
    schema: Schema


@dataclass(frozen=True)
class Key(Generic[_Value]):
    """One key of a table."""

    name: str
    kind: Kind[_Value]
    description: str
    required: bool = False

    def read(self, table: Table) -> _Value:
        """The key's value, or an empty one if the table lacks it."""
        return self.kind.read(table, self.name)


class Section:
    """The keys of one table, which a subclass lists as its attributes."""

    @classmethod
    def members(cls) -> list[Key[Any]]:
        attributes = [value for section in reversed(cls.__mro__) for value in vars(section).values()]
        return [value for value in attributes if isinstance(value, Key)]

    @classmethod
    def names(cls) -> list[str]:
        return [key.name for key in cls.members()]

    @classmethod
    def check(cls, table: Table) -> None:
        """Refuses a table that has any other key."""
        table.allow_only(*cls.names())

    @classmethod
    def schema(cls, *, partial: bool = False) -> Schema:
        """The JSON schema of the table. With `partial`, no key is required, as in an override."""
        properties = {}
        for key in cls.members():
            described = {**key.kind.schema, "description": key.description}
            properties[key.name] = described
            properties[key.name.replace("-", "_")] = described
        schema: Schema = {"type": "object", "additionalProperties": False, "properties": properties}
        required = [key.name for key in cls.members() if key.required]
        if required and not partial:
            schema["required"] = required
        return schema


def _one_or_many(types: str | list[str]) -> Schema:
    return {"anyOf": [{"type": types}, {"type": "array", "items": {"type": types}}]}


def _choice(choices: tuple[_Choice, ...]) -> Kind[_Choice | None]:
    return Kind(lambda table, key: table.choice(key, choices), {"enum": list(choices)})


def _tables_of(each: Schema) -> Kind[Table]:
    """A table whose keys are the project's own names."""
    return Kind(Table.table, {"type": "object", "additionalProperties": each})


_SWITCH = Kind(Table.boolean, {"type": "boolean"})
_SWITCH_THAT_IS_ON = Kind(lambda table, key: table.boolean(key, default=True), _SWITCH.schema)
_STRING = Kind(Table.string, {"type": "string"})
_STRINGS = Kind(Table.strings, _one_or_many("string"))
_WORDS = Kind(Table.words, _one_or_many("string"))
# TOML lets a release or a GPU be written without quotes, as in 12.4.
_VERSION = Kind(lambda table, key: table.string(key, numbers=True), {"type": ["string", "number"]})
_TARGETS = Kind(lambda table, key: ";".join(table.strings(key, numbers=True)), _one_or_many(["string", "number"]))
_COVER: Kind[Cover | None] = _choice(get_args(Cover))
_COMPRESSION: Kind[Compression | None] = _choice(get_args(Compression))
_PTX: Kind[Ptx | None] = _choice(get_args(Ptx))
_IF_EMPTY: Kind[IfEmpty | None] = _choice(get_args(IfEmpty))
_RELEASE_BY_PLATFORM = Kind(
    Table.table,
    {"type": "object", "additionalProperties": False, "properties": dict.fromkeys(PLATFORMS, _VERSION.schema)},
)
_FLAGS_BY_PLATFORM = {
    "type": "object",
    "additionalProperties": False,
    "patternProperties": {rf"^({'|'.join(PLATFORMS)})\s*([<>=!~].*)?$": _STRINGS.schema},
}
_FLAGS = Kind(read_flags, {"anyOf": [*_STRINGS.schema["anyOf"], _FLAGS_BY_PLATFORM]})


class FeatureKeys(Section):
    """A table under `[tool.archbuild.features]`, which takes exactly one of these."""

    any_of = Key("any-of", _WORDS, "Provided by the images that provide any of these features.")
    all_of = Key("all-of", _WORDS, "Provided by the images that provide all of these features.")
    images = Key("images", _TARGETS, "Provided by exactly these images.")


class GroupKeys(Section):
    """A table under `[tool.archbuild.kernels]`."""

    sources = Key(
        "sources",
        _STRINGS,
        "Required. Patterns from the directory of pyproject.toml. One that starts with `!` excludes files.",
        required=True,
    )
    needs = Key("needs", _WORDS, "Built only for GPUs that have all of these features.")
    wants = Key("wants", _WORDS, "Built for every GPU, with each of these features where the GPU has it.")
    images = Key("images", _TARGETS, 'The only images that it may be built as, such as `["8.0+PTX", "12.0f"]`.')
    targets = Key(
        "targets",
        _TARGETS,
        "Its own list, in place of the project's or any variable's. `ptx` does not apply to it. With no entry for"
        " the build's platform, the group is not built.",
    )
    exclude_gpus = Key("exclude-gpus", _TARGETS, "GPUs that it is not built for, and does not serve.")
    min_toolkit = Key(
        "min-toolkit",
        _RELEASE_BY_PLATFORM,
        'The oldest release that may build it, such as `{ cuda = "12.4", hip = "6.2" }`. For HIP, that is the '
        "version of the runtime.",
    )
    only_if = Key(
        "only-if",
        _WORDS,
        "Built for the whole list, but only if some GPU that the project's list wants has all of these features. "
        "An excluded GPU does not count; that of a target such as `compute_90` does. The group serves only such "
        "GPUs, so it may be hollow on the others.",
    )
    enabled = Key(
        "enabled",
        _SWITCH_THAT_IS_ON,
        "With `false`, the group gives its files no image, and `if-empty` raises no error.",
    )
    define = Key("define", _WORDS, "Macros that are 1 when the group is built, beside `ARCHBUILD_HAVE_<GROUP>`.")
    else_define = Key("else-define", _WORDS, "Macros that are 1 when the group is not built.")
    flags = Key(
        "flags", _FLAGS, "Compiler options: for every platform, by platform, or by platform and range of versions."
    )
    if_empty = Key(
        "if-empty",
        _IF_EMPTY,
        'What happens to a file with no image: `"skip"` (the default), `"error"`, `"stub"` or `"drop-extension"`.',
    )
    cover = Key("cover", _COVER, "As for the project.")
    allow = Key(
        "allow",
        _WORDS,
        "As for the project, for this group's diagnostics and for findings in its files. A warning about the "
        "whole list stays a warning.",
    )
    deny = Key("deny", _WORDS, "As for the project, for the warnings that concern its files or the whole build.")


class ConditionKeys(Section):
    """The `if` table of an override. All of its conditions must hold."""

    toolkit = Key(
        "toolkit",
        _STRING,
        'The build is for that platform, and its release is in the range: `"hip"`, `"cuda>=12.9,<14"`. An unknown'
        " release is in no range.",
    )
    platform_machine = Key(
        "platform-machine",
        _STRING,
        "This regular expression is found in the name of the CPU architecture that is built for, such as `aarch64`.",
    )
    env = Key(
        "env",
        _tables_of({"type": ["boolean", "string"]}),
        "`if.env.NAME = true`: the variable is set to anything but `0`, `false`, `f`, `no`, `n`, `off` or "
        "nothing, in any letter case. `false`: it is not. A regular expression: it is set and holds a match.",
    )
    local_gpu = Key(
        "local-gpu",
        _SWITCH,
        "With `true`, this machine has a GPU of the platform. That never holds under cibuildwheel or in a cross build.",
    )


class CommonKeys(Section):
    """The keys that both the `[tool.archbuild]` table and its overrides take."""

    targets = Key("targets", _TARGETS, "The GPUs to build for. Each platform takes its own entries.")
    target_variables = Key(
        "target-variables",
        _WORDS,
        "The environment variables that may hold a list, in place of `TORCH_CUDA_ARCH_LIST`, `CUDAARCHS` and "
        "those of other tools. `[]` reads none.",
    )
    ptx = Key(
        "ptx",
        _PTX,
        'With `"newest"`, the newest NVIDIA entry of whichever list is in force also gets `+PTX`. The default is '
        '`"listed"`.',
    )
    strict = Key("strict", _SWITCH, "With `true`, every warning fails the build.")
    allow = Key("allow", _WORDS, "Diagnostic codes whose warnings and findings become notes.")
    deny = Key(
        "deny",
        _WORDS,
        "Diagnostic codes whose warnings fail the build. `allow` is applied first, so a group or an override can "
        "make an exception.",
    )
    cover = Key(
        "cover",
        _COVER,
        'With `"minimal"`, an image is dropped where an older one runs too, such as `sm_89` beside `sm_80`. Code '
        'under `#if __CUDA_ARCH__ >= 890` is then never compiled. The default is `"listed"`.',
    )
    compress = Key(
        "compress",
        _COMPRESSION,
        '`"size"`, `"speed"` or `"none"`: how fatbins are compressed. The first two need CUDA 12.8 and driver '
        "550.54.14; on HIP, both mean `--offload-compress`. The default is that of the compiler.",
    )
    needs = Key(
        "needs",
        _WORDS,
        "Features that every file needs, beside its own. A listed GPU that lacks them gets no code, and a note.",
    )
    wants = Key("wants", _WORDS, "Features that every file wants, beside its own.")
    exclude_gpus = Key("exclude-gpus", _TARGETS, "GPUs that no file is built for.")
    min_toolkit = Key(
        "min-toolkit",
        _RELEASE_BY_PLATFORM,
        "The oldest release that may build any file. An older one is an error, unless `allow` has "
        "`toolkit-too-old`. Of this and a group's own, the later counts.",
    )
    flags = Key("flags", _FLAGS, "Compiler options for every GPU source, before those of its groups.")
    exclude = Key("exclude", _STRINGS, 'Directories and files that scans and patterns skip, such as `"third_party"`.')
    python_module = Key(
        "python-module",
        _STRING,
        'A module to generate, such as `"pkg._kernels"`, which says which GPUs each group serves.',
    )
    features = Key(
        "features",
        _tables_of({**FeatureKeys.schema(), "minProperties": 1, "maxProperties": 1}),
        "The project's own features, by name.",
    )


class OverrideKeys(CommonKeys):
    """An entry of `[[tool.archbuild.overrides]]`."""

    condition = Key(
        "if", Kind(Table.table, {**ConditionKeys.schema(), "minProperties": 1}), "When it applies.", required=True
    )
    kernels = Key("kernels", _tables_of(GroupKeys.schema(partial=True)), "Keys to change in groups, by their names.")


class ProjectKeys(CommonKeys):
    """The `[tool.archbuild]` table itself."""

    fetch_toolkit = Key(
        "fetch-toolkit",
        _VERSION,
        'A range such as `"13.0.*"`. On a machine with no compiler, a wrapper backend installs that release from PyPI.',
    )
    kernels = Key("kernels", _tables_of(GroupKeys.schema()), "Groups of sources, by name.")
    overrides = Key(
        "overrides",
        Kind(Table.tables, {"type": "array", "items": OverrideKeys.schema()}),
        "Settings that hold under conditions. Later ones win, key by key.",
    )


def get_schema(tool: str = "archbuild") -> Schema:
    """Makes the schema from the settings model. docs/generate.py stores a copy for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://archbuild.invalid/config.schema.json",
        "title": f"[tool.{tool}]",
        **ProjectKeys.schema(),
    }
