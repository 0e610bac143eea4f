"""The entry point that gives validate-pyproject the schema of `[tool.archbuild]`."""

import json
from pathlib import Path
from typing import Any


def get_schema(tool: str = "archbuild") -> Any:
    return json.loads((Path(__file__).parents[1] / "schemas/config.schema.json").read_text(encoding="utf-8"))
