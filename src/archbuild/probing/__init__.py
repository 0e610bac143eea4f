"""What `check` and `init` learn from compiling."""
