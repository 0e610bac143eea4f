"""The options in CMake's properties, with no CMake."""

import pytest

from archbuild.integrations.cmake.expressions import options_in_list, options_in_string


def by_certainty(lists):
    return tuple([word for each in lists if each.certain == wanted for word in each.words] for wanted in (True, False))


@pytest.mark.parametrize(
    ("text", "certain", "possible"),
    [
        ("-ccbin;/my tools/g++;-DA=a\\;b", ["-ccbin", "/my tools/g++", "-DA=a;b"], []),
        ('SHELL:-ccbin "/my tools/g++";-DA=1>2', ["-ccbin", "/my tools/g++", "-DA=1>2"], []),
        ("$<$<COMPILE_LANGUAGE:CXX,CUDA>:-a;SHELL:-b c>;$<$<COMPILE_LANGUAGE:CXX>:-d>", ["-a", "-b", "c"], []),
        ("$<BUILD_INTERFACE:-a$<COMMA>b>;$<INSTALL_INTERFACE:-c>", ["-a,b"], []),
        ("-a;$<$<CONFIG:Debug>:-G;-rdc=true>", ["-a"], ["-G", "-rdc=true"]),
        ("$<$<AND:$<CONFIG:Debug>,$<COMPILE_LANGUAGE:CUDA>>:$<$<COMPILE_LANGUAGE:CUDA>:-G>>", [], ["-G"]),
        ("$<IF:$<CONFIG:Debug>,-arch=sm_80,-dc>", [], ["Debug", "-arch=sm_80", "-dc"]),
        ("-ccbin;$<TARGET_FILE:gxx>;-O2", [], ["-ccbin", "-O2", "gxx"]),
    ],
)
def test_a_list(text, certain, possible):
    assert by_certainty(options_in_list("here", text, "CUDA")) == (certain, possible)


def test_a_string():
    lists = options_in_string("here", '-I"my inc" $<$<CONFIG:Debug>:-G -O0>', "CUDA")
    assert by_certainty(lists) == (["-Imy inc"], ["-G", "-O0"])
