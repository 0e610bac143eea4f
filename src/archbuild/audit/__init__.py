"""Holds binaries to a plan: as they are built, and later through the manifest in their wheel."""
