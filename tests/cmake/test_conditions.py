"""Which sources a generator expression switches off, against CMake's own generator."""

from support import toolchains
from support.projects import run, write

from archbuild.integrations.cmake.conditions import possible_items

FACTS = {"CONFIG": "Release", "PLATFORM_ID": "Linux"}
DECIDED = [
    "$<$<BOOL:OFF>:a;b;c>;d",
    "$<$<BOOL:>:a>;$<$<BOOL:x-NOTFOUND>:b>;$<$<BOOL:yes>:c>",
    "$<0:a>;$<1:b>;$<INSTALL_INTERFACE:c>;$<BUILD_INTERFACE:d>",
    "$<$<NOT:$<CONFIG:release,Debug>>:a>;$<$<CONFIG:Debug>:b>;$<$<PLATFORM_ID:Linux,Darwin>:c>",
    "$<IF:$<STREQUAL:x,y>,a,b>;$<IF:$<EQUAL:2,2>,c,d>",
    "$<$<AND:$<TARGET_EXISTS:t>,0>:a>;$<$<OR:$<TARGET_EXISTS:t>,1>:b>;$<$<OR:0,0>:c>;$<$<AND:1,1>:d>",
    "$<$<VERSION_GREATER_EQUAL:12.10,12.8>:a>;$<$<VERSION_LESS:12.0.0,12>:b>;$<$<IN_LIST:x,y;x>:c>",
    "$<$<STREQUAL:$<CONFIG>,Release>:a;$<$<BOOL:0>:b>>",
]


def test_what_is_decided_is_decided_as_cmake_does(tmp_path):
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(t NONE)\n"
    lists += "".join(f'file(GENERATE OUTPUT {n} CONTENT "{text}")\n' for n, text in enumerate(DECIDED))
    write(tmp_path, {"CMakeLists.txt": lists})
    run(toolchains.cmake("newest"), "-B", "out", "-DCMAKE_BUILD_TYPE=Release", cwd=tmp_path)
    for n, text in enumerate(DECIDED):
        generated = set((tmp_path / "out" / str(n)).read_text().split(";"))
        assert possible_items(text, FACTS) - {""} == generated - {""}, text


def test_what_is_not_decided_may_be_there():
    text = "$<$<TARGET_EXISTS:t>:a>;$<IF:$<CONFIG:Debug>,b,c>"
    assert possible_items(text, {}) >= {"a", "b", "c"}
