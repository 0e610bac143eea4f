"""Connects build systems to the pipeline. Each describes its build and applies the answer, and decides nothing."""
