"""The files that are made from a plan: the header and the manifest."""
