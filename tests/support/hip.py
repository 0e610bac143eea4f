"""Small HIP sources."""

from support.projects import kernel

HEADER = "#include <hip/hip_runtime.h>\n"
RELOCATABLE_SOURCES = {
    "caller.hip": HEADER + "__device__ int callee();\n" + kernel("caller").replace("= 1", "= callee()"),
    "callee.hip": HEADER + "__device__ int callee() { return 7; }",
}
