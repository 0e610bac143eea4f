# The steps that the bridge's reply is made of. Lists of options arrive escaped as generator expressions.

function(_archbuild_watch files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${files}")
endfunction()

function(_archbuild_manage_target target language definitions options link_options header_dir)
  set_property(TARGET "${target}" PROPERTY ${language}_ARCHITECTURES OFF)
  # `check` and `tune` read the commands there. So does the audit, for an object that has no record.
  set_property(TARGET "${target}" PROPERTY EXPORT_COMPILE_COMMANDS ON)
  set_property(TARGET "${target}" APPEND PROPERTY COMPILE_DEFINITIONS ${definitions})
  set_property(TARGET "${target}" APPEND PROPERTY INCLUDE_DIRECTORIES "${header_dir}")
  # The macros must be read before any header that the project's own options name.
  get_property(own_options TARGET "${target}" PROPERTY COMPILE_OPTIONS)
  set_property(TARGET "${target}" PROPERTY COMPILE_OPTIONS "${options};${own_options}")
  set_property(TARGET "${target}" APPEND PROPERTY LINK_OPTIONS ${link_options})
endfunction()

# A source's properties belong to a directory, so its options carry a condition that keeps them from other targets.
function(_archbuild_set_source_options target paths options)
  set_property(SOURCE ${paths} TARGET_DIRECTORY "${target}" APPEND PROPERTY COMPILE_OPTIONS "${options}")
endfunction()

# Ninja runs no more than `depth` of these targets' compiles at once.
function(_archbuild_use_pool targets depth)
  get_property(pools GLOBAL PROPERTY JOB_POOLS)
  # CMake reads the variable only while the property is not set.
  # https://cmake.org/cmake/help/latest/variable/CMAKE_JOB_POOLS.html
  if(NOT pools)
    set(pools ${CMAKE_JOB_POOLS})
  endif()
  set_property(GLOBAL PROPERTY JOB_POOLS ${pools} "archbuild=${depth}")
  set_property(TARGET ${targets} PROPERTY JOB_POOL_COMPILE archbuild)
endfunction()

# Puts `before` and `after` around the target's launcher, or around `replacement` if there is one.
function(_archbuild_set_launcher target language before replacement after)
  get_property(launcher TARGET "${target}" PROPERTY ${language}_COMPILER_LAUNCHER)
  if(replacement)
    set(launcher "${replacement}")
  endif()
  set_property(TARGET "${target}" PROPERTY ${language}_COMPILER_LAUNCHER ${before} ${launcher} ${after})
endfunction()

# The Makefiles scan HIP sources for #include by themselves, and would not read the wrapper's dependency file. So they do
# for every language under CMAKE_DEPENDS_USE_COMPILER=OFF. A cache variable reaches the directory of each target.
# https://cmake.org/cmake/help/latest/variable/CMAKE_DEPENDS_USE_COMPILER.html
function(_archbuild_use_depfiles languages)
  foreach(language IN LISTS languages)
    set(CMAKE_${language}_DEPENDS_USE_COMPILER TRUE CACHE INTERNAL "")
    set(CMAKE_${language}_DEPFILE_FORMAT gcc CACHE INTERNAL "")
  endforeach()
endfunction()

function(_archbuild_set_language target path language)
  set_property(SOURCE "${path}" TARGET_DIRECTORY "${target}" PROPERTY LANGUAGE ${language})
endfunction()

# Takes entries out of a target's own sources, and puts `replacement` in, if there is one.
function(_archbuild_remove_sources target entries replacement)
  get_property(sources TARGET "${target}" PROPERTY SOURCES)
  list(REMOVE_ITEM sources ${entries})
  list(APPEND sources ${replacement})
  set_property(TARGET "${target}" PROPERTY SOURCES "${sources}")
endfunction()

# For a source that reaches the target through a generator expression, a file set or another target.
function(_archbuild_skip_source target path)
  set_property(SOURCE "${path}" TARGET_DIRECTORY "${target}" PROPERTY HEADER_FILE_ONLY TRUE)
endfunction()

# <LANG>_LINKER_LAUNCHER would not do: CUDA and HIP have it only from CMake 4.1 on.
function(_archbuild_link_with_stubs target launcher inputs)
  get_property(older TARGET "${target}" PROPERTY RULE_LAUNCH_LINK)
  set_property(TARGET "${target}" PROPERTY RULE_LAUNCH_LINK "${launcher} ${older}")
  set_property(TARGET "${target}" APPEND PROPERTY LINK_DEPENDS ${inputs})
endfunction()

# Files that the build generates could not be read while planning, so their comments are checked once they exist.
function(_archbuild_check_generated targets files expectations)
  _archbuild_bridge_command(bridge)
  add_custom_command(
    OUTPUT "${expectations}.checked"
    COMMAND ${bridge} check-generated "${expectations}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${expectations}.checked"
    DEPENDS ${files} "${expectations}"
    COMMENT "Checking the declarations of generated GPU sources"
    VERBATIM)
  add_custom_target(archbuild_check_generated ALL DEPENDS "${expectations}.checked")
  add_dependencies(archbuild_check_generated ${targets})
endfunction()

# Only the generator knows the names of objects and binaries, so it writes them down for the audit.
function(_archbuild_audit_on_install compiled linked directory)
  set(listing "")
  foreach(target IN LISTS compiled)
    string(APPEND listing "objects\t${target}\t$<TARGET_OBJECTS:${target}>\n")
  endforeach()
  foreach(target IN LISTS linked)
    string(APPEND listing "file\t${target}\t$<TARGET_FILE:${target}>\n")
  endforeach()
  get_property(several GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  file(GENERATE OUTPUT "${directory}/files-$<$<BOOL:${several}>:$<CONFIG>>" CONTENT "${listing}")
  # Not a generator expression, which an old project's policy CMP0087 would leave as it is.
  set(configuration "")
  if(several)
    set(configuration "\${CMAKE_INSTALL_CONFIG_NAME}")
  endif()
  _archbuild_bridge_command(bridge)
  set(arguments "")
  foreach(argument IN LISTS bridge ITEMS after-install "${directory}")
    string(APPEND arguments " [==[${argument}]==]")
  endforeach()
  install(CODE "
    execute_process(COMMAND ${arguments} \"configuration=${configuration}\" \"prefix=\${CMAKE_INSTALL_PREFIX}\"
                    \"component=\${CMAKE_INSTALL_COMPONENT}\" RESULT_VARIABLE archbuild_status)
    if(NOT archbuild_status EQUAL 0)
      message(FATAL_ERROR \"archbuild stopped the install, for the reason above.\")
    endif()" ALL_COMPONENTS)
endfunction()

# Gives a target a command after its link, which stays empty unless the plan has something to audit there.
# Only the directory that has created a target can do this: https://cmake.org/cmake/help/latest/command/add_custom_command.html#build-events
function(_archbuild_hook_link target)
  get_property(home TARGET "${target}" PROPERTY BINARY_DIR)
  get_property(type TARGET "${target}" PROPERTY TYPE)
  get_property(hooked TARGET "${target}" PROPERTY _ARCHBUILD_HOOKED)
  if(hooked OR NOT home STREQUAL CMAKE_CURRENT_BINARY_DIR OR type MATCHES "^(STATIC|OBJECT)_LIBRARY$")
    return()
  endif()
  _archbuild_audit_details(details "${target}")
  set(audit "$<TARGET_PROPERTY:${target},_ARCHBUILD_AUDIT>")
  add_custom_command(TARGET "${target}" POST_BUILD COMMAND "$<$<BOOL:${audit}>:${audit};${details}>"
                     COMMAND_EXPAND_LISTS VERBATIM)
  set_property(TARGET "${target}" PROPERTY _ARCHBUILD_HOOKED TRUE)
endfunction()

function(_archbuild_audit_details out target)
  get_property(several GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(${out} "configuration=$<$<BOOL:${several}>:$<CONFIG>>" "target=${target}" PARENT_SCOPE)
endfunction()

# A change of `plan_files` repeats the audit. A target that has no hook gets a command in the default build instead.
function(_archbuild_audit_after_links targets directory plan_files)
  _archbuild_bridge_command(bridge)
  set(stamps "")
  foreach(target IN LISTS targets)
    get_property(hooked TARGET "${target}" PROPERTY _ARCHBUILD_HOOKED)
    get_property(type TARGET "${target}" PROPERTY TYPE)
    _archbuild_is_in_default_build(is_built "${target}")
    if(hooked)
      set_property(TARGET "${target}" PROPERTY _ARCHBUILD_AUDIT ${bridge} after-link "${directory}")
      set_property(TARGET "${target}" APPEND PROPERTY LINK_DEPENDS ${plan_files})
    elseif(is_built)
      set(stamp "${directory}/audited-${target}-$<CONFIG>")
      set(inputs "${target}")
      if(type STREQUAL "OBJECT_LIBRARY")
        list(APPEND inputs "$<TARGET_OBJECTS:${target}>")
      endif()
      _archbuild_audit_details(details "${target}")
      add_custom_command(
        OUTPUT "${stamp}"
        COMMAND ${bridge} after-link "${directory}" ${details}
        COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
        DEPENDS ${inputs} ${plan_files}
        COMMENT "Auditing the GPU code of ${target}"
        VERBATIM)
      list(APPEND stamps "${stamp}")
    endif()
  endforeach()
  if(stamps)
    add_custom_target(archbuild_audit ALL DEPENDS ${stamps})
  endif()
endfunction()

function(_archbuild_is_in_default_build out target)
  get_property(excluded TARGET "${target}" PROPERTY EXCLUDE_FROM_ALL)
  get_property(directory TARGET "${target}" PROPERTY BINARY_DIR)
  while(NOT excluded AND NOT "${directory}" STREQUAL "")
    get_property(excluded DIRECTORY "${directory}" PROPERTY EXCLUDE_FROM_ALL)
    get_property(directory DIRECTORY "${directory}" PROPERTY PARENT_DIRECTORY)
  endwhile()
  if(excluded)
    set(${out} FALSE PARENT_SCOPE)
  else()
    set(${out} TRUE PARENT_SCOPE)
  endif()
endfunction()
