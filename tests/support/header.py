"""Asks the generated header, by compiling a program with it."""

from archbuild.outputs.header import render_header
from support.projects import run, write


def evaluate(directory, plan, calls, compiler=("cc", "-std=c99")):
    body = "".join(f'  printf("%d", {call});\n' for call in calls)
    program = f'#include "archbuild_kernels.h"\n#include <stdio.h>\nint main(void) {{\n{body}  return 0;\n}}\n'
    write(directory, {"archbuild_kernels.h": render_header(plan), "main.c": program})
    run(*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c", "-o", "main", cwd=directory)
    return [digit == "1" for digit in run(directory / "main").stdout]
