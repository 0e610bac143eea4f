cmake_minimum_required(VERSION 3.25)
project(ext_project LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(archbuild CONFIG REQUIRED)
archbuild_enable_language()

python_add_library(_C MODULE WITH_SOABI csrc/module.cpp csrc/axpy.cu csrc/hopper.cu csrc/rowwise.cu)
set_target_properties(_C PROPERTIES CXX_STANDARD 17 ${ARCHBUILD_LANGUAGE}_STANDARD 17)
if(ARCHBUILD_LANGUAGE STREQUAL "HIP")
  target_compile_definitions(_C PRIVATE __HIP_PLATFORM_AMD__=1)
  target_include_directories(_C SYSTEM PRIVATE ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include)
else()
  target_include_directories(_C SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
endif()
archbuild_apply(_C)

install(TARGETS _C LIBRARY DESTINATION ext_project)
