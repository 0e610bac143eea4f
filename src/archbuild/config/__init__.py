"""Reads what a project declares: `[tool.archbuild]`, source comments and target lists."""
