# find_package() lands here, in the Python package. A wheel holds cmake/ beside this file; a checkout, at its root.
set(_archbuild_package_dir "${CMAKE_CURRENT_LIST_DIR}")
if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/cmake/archbuild.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/cmake/archbuild.cmake")
else()
  include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/archbuild.cmake")
endif()
unset(_archbuild_package_dir)
