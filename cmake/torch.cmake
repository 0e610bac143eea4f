# find_package(Torch) adds its own -gencode options, NVCC_FLAGS_EXTRA, to the CMAKE_CUDA_FLAGS of a whole directory.
# https://github.com/pytorch/pytorch/blob/main/cmake/public/cuda.cmake

# A directory's variables can be changed only until it has been read. For a later call, the flags are reported as stray.
function(_archbuild_keep_torch_flags_from target)
  get_property(home TARGET "${target}" PROPERTY SOURCE_DIR)
  set(open "${CMAKE_CURRENT_SOURCE_DIR}")
  while(NOT open STREQUAL "" AND NOT open STREQUAL home)
    get_property(open DIRECTORY "${open}" PROPERTY PARENT_DIRECTORY)
  endwhile()
  if(open STREQUAL home)
    cmake_language(DEFER DIRECTORY "${home}" CALL _archbuild_move_torch_flags)
  endif()
endfunction()

# Moves them from the directory to those of its targets that archbuild does not manage.
function(_archbuild_move_torch_flags)
  list(JOIN NVCC_FLAGS_EXTRA " " flags)
  string(REPLACE " ${flags} " " " others " ${CMAKE_CUDA_FLAGS} ")
  # A project may have a variable of that name for other options, which must stay.
  if(NOT flags MATCHES "gencode" OR others STREQUAL " ${CMAKE_CUDA_FLAGS} ")
    return()
  endif()
  set(CMAKE_CUDA_FLAGS "${others}" PARENT_SCOPE)
  string(REPLACE "," "$<COMMA>" flags "${flags}")
  get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(managed TARGET "${target}" PROPERTY _ARCHBUILD_MANAGED)
    if(NOT managed)
      set_property(TARGET "${target}" APPEND PROPERTY COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:${flags}>")
      set_property(TARGET "${target}" APPEND PROPERTY LINK_OPTIONS "$<DEVICE_LINK:SHELL:${flags}>")
    endif()
  endforeach()
endfunction()
