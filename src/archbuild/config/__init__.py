"""Reads `[tool.archbuild]` and target lists."""
