"""Reads fat binaries, offload bundles and the files that hold them. Nothing here trusts or runs its input."""
