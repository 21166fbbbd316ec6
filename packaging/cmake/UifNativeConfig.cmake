# Builds code once for each CPU variant, with the matching run-time check. See docs/your-package.md.
#
#   uif_add_variants(<target> SOURCES <file>... [VARIANTS <name>...] [ENVIRONMENT <variable>]
#                    [MANIFEST <file>] [COMPILE_OPTIONS <option>...] [EXPORTS <name>...])
#   uif_add_extension_variants(<target> DESTINATION <folder> [VARIANTS <name>...] [ENVIRONMENT <variable>]
#                              [MANIFEST <file>] [LIBRARIES <target>...])
#
# Whatever else is defined here is private.

if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "UifNative needs CMake 3.21 or newer; this is ${CMAKE_VERSION}.")
endif()
include_guard(GLOBAL)
cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

include("${CMAKE_CURRENT_LIST_DIR}/UifToolchain.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/UifExtension.cmake")

# Reads the manifest for `target`, and gives it <uif_native/dispatch.h>. A macro, because it takes arg_MANIFEST,
# arg_VARIANTS and arg_ENVIRONMENT from its caller and leaves there UIF_VARIANTS, UIF_FLAGS_<variant>,
# UIF_BASELINE_FLAGS, uif_python, uif_generated and uif_includes.
macro(_uif_read_manifest target)
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${target}: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH uif_root)
  if(NOT arg_MANIFEST)
    set(arg_MANIFEST "${uif_root}/variants.json")
  endif()
  cmake_path(ABSOLUTE_PATH arg_MANIFEST)
  set(uif_generated "${CMAKE_CURRENT_BINARY_DIR}/${target}.uif")
  set(uif_includes "${uif_root}/include" "${uif_generated}")
  _uif_find_python(uif_python)
  _uif_describe_compiler(uif_arch uif_flag_style)
  execute_process(
    COMMAND "${uif_python}" "${uif_root}/cmake/read_manifest.py" "${arg_MANIFEST}" "${uif_generated}"
            --arch "${uif_arch}" --flag-style ${uif_flag_style} "--environment=${arg_ENVIRONMENT}"
            --variants ${arg_VARIANTS}
    RESULT_VARIABLE uif_failed ERROR_VARIABLE uif_error)
  if(uif_failed)
    message(FATAL_ERROR "${target}: ${uif_error}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               "${arg_MANIFEST}" "${uif_root}/cmake/read_manifest.py")
  include("${uif_generated}/variants.cmake")
  _uif_baseline_flags(UIF_BASELINE_FLAGS "${uif_arch}" ${UIF_FEATURE_MACROS})
  foreach(uif_variant IN LISTS UIF_VARIANTS)
    _uif_spell_flags(UIF_FLAGS_${uif_variant})
    list(APPEND UIF_FLAGS_${uif_variant}
         "$<$<COMPILE_LANGUAGE:C,CXX>:$<IF:$<BOOL:${MSVC}>,/FI,-include>${uif_generated}/${uif_variant}.guard.h>")
  endforeach()
  message(STATUS "${target}: variants for ${uif_arch}: ${UIF_VARIANTS}")
endmacro()

function(_uif_copy_dependencies from to)
  get_target_property(dependencies ${from} MANUALLY_ADDED_DEPENDENCIES)
  if(dependencies)
    add_dependencies(${to} ${dependencies})
  endif()
endfunction()

# Gives a variant's objects those settings of `target` that no generator expression can carry.
function(_uif_follow target objects)
  foreach(property IN ITEMS C_STANDARD C_EXTENSIONS CXX_STANDARD CXX_EXTENSIONS MSVC_RUNTIME_LIBRARY)
    get_property(is_set TARGET ${target} PROPERTY ${property} SET)
    if(is_set)
      get_property(value TARGET ${target} PROPERTY ${property})
      set_property(TARGET ${objects} PROPERTY ${property} "${value}")
    endif()
  endforeach()
  _uif_copy_dependencies(${target} ${objects})
endfunction()

# Compiles SOURCES once a variant, with UIF_VARIANT defined as its name, and links them all into `target`.
# In a source's name, <variant> stands for the row's "source", or else its name.
function(uif_add_variants target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ENVIRONMENT;MANIFEST" "SOURCES;VARIANTS;COMPILE_OPTIONS;EXPORTS")
  if(NOT arg_SOURCES)
    message(FATAL_ERROR "uif_add_variants(${target}) needs SOURCES: the files to compile once a variant.")
  endif()
  get_target_property(earlier ${target} UIF_VARIANTS)
  if(earlier)
    message(FATAL_ERROR "uif_add_variants(${target}) was called twice; list all its files in one call.")
  endif()
  _uif_read_manifest(${target})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${uif_includes}>")
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_compile_options(${target} PUBLIC ${UIF_BASELINE_FLAGS})
  set_target_properties(${target} PROPERTIES
    UIF_VARIANTS "${UIF_VARIANTS}" UIF_GPU_ARCHITECTURES "${UIF_GPU_ARCHITECTURES}")

  set(to_check "")
  foreach(variant IN LISTS UIF_VARIANTS)
    set(objects ${target}_${variant})
    string(REPLACE "<variant>" "${UIF_SOURCE_${variant}}" sources "${arg_SOURCES}")
    add_library(${objects} OBJECT ${sources})
    set_target_properties(${objects} PROPERTIES
      POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF
      C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
    target_compile_features(${objects} PRIVATE "$<TARGET_PROPERTY:${target},COMPILE_FEATURES>")
    target_include_directories(${objects} PRIVATE "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
    target_compile_definitions(${objects} PRIVATE
      "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>" UIF_VARIANT=${variant} UIF_VARIANT_NAME="${variant}")
    # Link-time optimisation would mix the variants' code after the check for leaks.
    target_compile_options(${objects} PRIVATE
      "$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>" ${arg_COMPILE_OPTIONS} ${UIF_FLAGS_${variant}}
      "$<IF:$<CXX_COMPILER_ID:MSVC>,/GL-;/Zc:inline,-fno-lto>")
    cmake_language(EVAL CODE "cmake_language(DEFER CALL _uif_follow ${target} ${objects})")
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
    list(APPEND to_check --variant ${variant} $<TARGET_OBJECTS:${objects}>)
  endforeach()
  add_custom_command(TARGET ${target} PRE_LINK COMMAND_EXPAND_LISTS VERBATIM
    COMMAND "${uif_python}" -B "${uif_root}/cmake/check_leaks.py" --exports ${arg_EXPORTS} ${to_check})
endfunction()

cmake_policy(POP)
