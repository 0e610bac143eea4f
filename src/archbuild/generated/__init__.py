"""The files that are made from a plan: the headers, the Python module and the manifest."""
