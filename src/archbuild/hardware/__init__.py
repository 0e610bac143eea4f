"""Images, GPUs, features and what runs where. The facts themselves are in the TOML files beside this one."""
