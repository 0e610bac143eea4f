"""The entry point that gives validate-pyproject the schema of `[tool.archbuild]`."""

from archbuild.config.keys import ProjectKeys, Schema


def get_schema(tool: str = "archbuild") -> Schema:
    """Makes the schema from the settings model. docs/generate.py stores a copy for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://archbuild.invalid/config.schema.json",
        "title": f"[tool.{tool}]",
        **ProjectKeys.schema(),
    }
