"""`archbuild tune`: proves which headers can be lighter, and which images can share a run of cicc."""
