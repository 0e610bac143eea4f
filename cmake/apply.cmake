# The steps that the bridge's reply is made of. Lists of options arrive escaped as generator expressions.

function(_archbuild_watch files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${files}")
endfunction()

function(_archbuild_manage_target target language definitions options link_options)
  set_property(TARGET "${target}" PROPERTY ${language}_ARCHITECTURES OFF)
  # The audit learns from compile_commands.json which object is whose, since an object's name may be a hash.
  set_property(TARGET "${target}" PROPERTY EXPORT_COMPILE_COMMANDS ON)
  set_property(TARGET "${target}" APPEND PROPERTY COMPILE_DEFINITIONS ${definitions})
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
  if(NOT pools)
    set(pools ${CMAKE_JOB_POOLS})
  endif()
  set_property(GLOBAL PROPERTY JOB_POOLS ${pools} "archbuild=${depth}")
  set_property(TARGET ${targets} PROPERTY JOB_POOL_COMPILE archbuild)
endfunction()

# Has the targets' compiles run with a variable of the environment changed, as `cmake -E env --modify` does it.
function(_archbuild_change_environment targets language change)
  foreach(target IN LISTS targets)
    get_property(launcher TARGET "${target}" PROPERTY ${language}_COMPILER_LAUNCHER)
    set_property(TARGET "${target}" PROPERTY ${language}_COMPILER_LAUNCHER
                 "${CMAKE_COMMAND}" -E env --modify "${change}" -- ${launcher})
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

# Only the generator knows the names of objects and binaries, so it writes them down for the check at install time.
function(_archbuild_audit_on_install compiled linked folder)
  set(listing "")
  foreach(target IN LISTS compiled)
    string(APPEND listing "objects\t${target}\t$<TARGET_OBJECTS:${target}>\n")
  endforeach()
  foreach(target IN LISTS linked)
    string(APPEND listing "file\t${target}\t$<TARGET_FILE:${target}>\n")
  endforeach()
  get_property(several GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  file(GENERATE OUTPUT "${folder}/files-$<$<BOOL:${several}>:$<CONFIG>>" CONTENT "${listing}")
  # Not a generator expression, which an old project's policy CMP0087 would leave as it is.
  set(configuration "")
  if(several)
    set(configuration "\${CMAKE_INSTALL_CONFIG_NAME}")
  endif()
  _archbuild_bridge_command(bridge)
  set(words "")
  foreach(word IN LISTS bridge ITEMS audit)
    string(APPEND words " [==[${word}]==]")
  endforeach()
  install(CODE "
    string(CONCAT archbuild_listing [==[${folder}/files-]==] \"${configuration}\")
    execute_process(COMMAND ${words} \"\${archbuild_listing}\" \"prefix=\${CMAKE_INSTALL_PREFIX}\"
                    \"component=\${CMAKE_INSTALL_COMPONENT}\" RESULT_VARIABLE archbuild_status)
    if(NOT archbuild_status EQUAL 0)
      message(FATAL_ERROR \"archbuild stopped the install, for the reason above.\")
    endif()" ALL_COMPONENTS)
endfunction()
