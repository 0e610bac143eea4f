cmake_minimum_required(VERSION 3.25)
project(ext_project LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(archbuild CONFIG REQUIRED)
archbuild_enable_language()

python_add_library(_C MODULE WITH_SOABI csrc/module.cpp csrc/axpy.cu csrc/hopper.cu csrc/rowwise.cu)
target_compile_features(_C PRIVATE cxx_std_17 cuda_std_17)
target_include_directories(_C SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
archbuild_apply(_C)

install(TARGETS _C LIBRARY DESTINATION ext_project)
