"""What `check`, `init` and `doctor` learn by running the compiler."""
