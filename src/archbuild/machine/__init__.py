"""The machine that a build runs on: its GPUs, cores, memory, cache directory and processes."""
