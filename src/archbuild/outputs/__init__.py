"""What is made from a plan: the headers, the Python module, the manifest and reports."""
