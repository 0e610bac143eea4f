"""Finds the source files of a project, and reads what their `needs:` and `wants:` comments declare."""
