"""Adapts the setuptools integration to torch's extension builder."""
