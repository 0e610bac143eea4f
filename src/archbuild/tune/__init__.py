"""`archbuild tune`: proves which images can share a run of cicc, the CUDA front end, and keeps the records of that."""
