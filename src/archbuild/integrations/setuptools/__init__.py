"""Builds the extensions of setuptools and torch from a plan."""
