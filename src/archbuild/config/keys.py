"""The settings model: every key of `[tool.archbuild]`, with the kind of value that it takes and what it means.

The reader takes its keys from here, and so does the JSON schema. A new key is added in this one place.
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
        "sources", _STRINGS, "Patterns from the directory of pyproject.toml. ! leaves files out.", required=True
    )
    needs = Key("needs", _WORDS, "Built only for GPUs with all of these features.")
    wants = Key("wants", _WORDS, "Built with each of these features where the GPU has it.")
    images = Key("images", _TARGETS, "The only images that it may be built as.")
    targets = Key("targets", _TARGETS, "Its own list, whatever the project's is.")
    exclude_gpus = Key("exclude-gpus", _TARGETS, "GPUs that it is not built for.")
    min_toolkit = Key("min-toolkit", _RELEASE_BY_PLATFORM, "The oldest release that may build it, by platform.")
    only_if = Key("only-if", _WORDS, "Built as usual, but only if some wanted GPU has all of these features.")
    enabled = Key("enabled", _SWITCH_THAT_IS_ON, "With false, it gives its files no image.")
    define = Key("define", _WORDS, "Macros that are 1 when it is built.")
    else_define = Key("else-define", _WORDS, "Macros that are 1 when it is not built.")
    flags = Key("flags", _FLAGS, "Compiler options: for every platform, by platform, or by range of versions.")
    if_empty = Key("if-empty", _IF_EMPTY, "What happens when one of its files gets no image.")
    cover = Key("cover", _COVER, "Whether SASS that an earlier minor's can stand in for is kept.")
    allow = Key("allow", _WORDS, "Diagnostic codes whose warnings and findings become notes, for its files alone.")
    deny = Key("deny", _WORDS, "Diagnostic codes whose warnings fail the build, if they concern its files.")


class ConditionKeys(Section):
    """The `if` table of an override. All of its conditions must hold."""

    toolkit = Key("toolkit", _STRING, 'A platform, perhaps with a range of releases, such as "cuda>=12.9,<14".')
    platform_machine = Key(
        "platform-machine", _STRING, "A regular expression for the CPU architecture that is built for."
    )
    env = Key(
        "env",
        _tables_of({"type": ["boolean", "string"]}),
        "For each environment variable: true, false, or a regular expression.",
    )
    local_gpu = Key("local-gpu", _SWITCH, "Whether this machine has a GPU, and the build is for this machine.")


class CommonKeys(Section):
    """The keys that both the `[tool.archbuild]` table and its overrides take."""

    targets = Key("targets", _TARGETS, "The GPUs to build for.")
    target_variables = Key(
        "target-variables", _WORDS, "The variables to read in place of TORCH_CUDA_ARCH_LIST and others."
    )
    ptx = Key("ptx", _PTX, "Whether the newest entry of the list in force also gets +PTX.")
    strict = Key("strict", _SWITCH, "Every warning fails the build.")
    allow = Key("allow", _WORDS, "Diagnostic codes whose warnings and findings become notes.")
    deny = Key("deny", _WORDS, "Diagnostic codes whose warnings fail the build.")
    cover = GroupKeys.cover
    compress = Key("compress", _COMPRESSION, "How fat binaries are compressed.")
    needs = Key("needs", _WORDS, "Features that every file needs, beside its own.")
    wants = Key("wants", _WORDS, "Features that every file wants, beside its own.")
    exclude_gpus = Key("exclude-gpus", _TARGETS, "GPUs that no file is built for.")
    min_toolkit = Key("min-toolkit", _RELEASE_BY_PLATFORM, "The oldest release that may build any file, by platform.")
    flags = Key("flags", _FLAGS, "Compiler options for every GPU source, before those of its groups.")
    exclude = Key("exclude", _STRINGS, "Directories and files that scans and patterns skip.")
    python_module = Key("python-module", _STRING, "A module to generate, which says which GPUs each group serves.")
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

    fetch_toolkit = Key("fetch-toolkit", _VERSION, "The release of NVIDIA's wheels to take when there is no compiler.")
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
