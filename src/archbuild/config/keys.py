"""The settings model: every key of `[tool.archbuild]`, with the kind of value that it takes and what it means.

The reader takes its keys from here, and so does the JSON schema. A new key is added in this one place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from archbuild.config.flags import read_flag_sets
from archbuild.config.table import Table
from archbuild.hardware.facts import PLATFORMS
from archbuild.model.project import Compression, Cover

_Value = TypeVar("_Value")
_Choice = TypeVar("_Choice", bound=str)

Schema = dict[str, Any]
IfEmpty = Literal["skip", "error"]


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
        """Its value, or an empty one if the table lacks it."""
        return self.kind.read(table, self.name)


class Section:
    """The keys of one table, which a subclass lists as its attributes."""

    @classmethod
    def members(cls) -> list[Key[Any]]:
        return [value for value in vars(cls).values() if isinstance(value, Key)]

    @classmethod
    def names(cls) -> list[str]:
        return [key.name for key in cls.members()]

    @classmethod
    def check(cls, table: Table) -> None:
        """Refuses a table that has any other key."""
        table.allow_only(*cls.names())

    @classmethod
    def schema(cls) -> Schema:
        properties = {}
        for key in cls.members():
            described = {**key.kind.schema, "description": key.description}
            properties[key.name] = described
            properties[key.name.replace("-", "_")] = described
        schema: Schema = {"type": "object", "additionalProperties": False, "properties": properties}
        if required := [key.name for key in cls.members() if key.required]:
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
_STRINGS = Kind(Table.strings, _one_or_many("string"))
_WORDS = Kind(Table.words, _one_or_many("string"))
# TOML lets a release or a GPU be written without quotes, as in 12.4.
_VERSION = Kind(lambda table, key: table.string(key, numbers=True), {"type": ["string", "number"]})
_TARGETS = Kind(lambda table, key: ";".join(table.strings(key, numbers=True)), _one_or_many(["string", "number"]))
_COVER: Kind[Cover | None] = _choice(get_args(Cover))
_COMPRESSION: Kind[Compression | None] = _choice(get_args(Compression))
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
_FLAGS = Kind(read_flag_sets, {"anyOf": [*_STRINGS.schema["anyOf"], _FLAGS_BY_PLATFORM]})


class FeatureKeys(Section):
    """A table under `[tool.archbuild.features]`, which takes exactly one of these."""

    any_of = Key("any-of", _WORDS, "Provided by the images that provide any of these features.")
    all_of = Key("all-of", _WORDS, "Provided by the images that provide all of these features.")
    images = Key("images", _TARGETS, "Provided by exactly these images.")


class GroupKeys(Section):
    """A table under `[tool.archbuild.kernels]`."""

    sources = Key("sources", _STRINGS, "Patterns from the folder of pyproject.toml.", required=True)
    needs = Key("needs", _WORDS, "Built only for GPUs with all of these features.")
    wants = Key("wants", _WORDS, "Built with each of these features where the GPU has it.")
    images = Key("images", _TARGETS, "The only images that it may be built as.")
    exclude_gpus = Key("exclude-gpus", _TARGETS, "GPUs that it is not built for.")
    min_toolkit = Key("min-toolkit", _RELEASE_BY_PLATFORM, "The oldest release that may build it, by platform.")
    define = Key("define", _WORDS, "Macros that are 1 when it is built.")
    flags = Key("flags", _FLAGS, "Compiler options: for every platform, by platform, or by range of versions.")
    if_empty = Key("if-empty", _IF_EMPTY, "What happens when one of its files gets no image.")
    cover = Key("cover", _COVER, "Whether SASS that an earlier minor's can stand in for is kept.")


class ProjectKeys(Section):
    """The `[tool.archbuild]` table itself."""

    targets = Key("targets", _TARGETS, "The GPUs to build for.")
    strict = Key("strict", _SWITCH, "Every warning fails the build.")
    allow = Key("allow", _WORDS, "Diagnostic codes whose warnings and findings become notes.")
    cover = GroupKeys.cover
    compress = Key("compress", _COMPRESSION, "How fat binaries are compressed.")
    fetch_toolkit = Key("fetch-toolkit", _VERSION, "The release of NVIDIA's wheels to take when there is no compiler.")
    kernels = Key("kernels", _tables_of(GroupKeys.schema()), "Groups of sources, by name.")
    features = Key(
        "features",
        _tables_of({**FeatureKeys.schema(), "minProperties": 1, "maxProperties": 1}),
        "The project's own features, by name.",
    )
