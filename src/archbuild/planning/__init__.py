"""The rules, as pure functions: nothing here reads a file or the environment, or starts a process."""
