"""What `check`, `init`, `tune` and `doctor` learn by running the compiler."""
