"""Finds compilers and local GPUs, and asks them what they can do."""
