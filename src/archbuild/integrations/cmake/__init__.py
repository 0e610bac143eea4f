"""The Python side of the CMake package."""
