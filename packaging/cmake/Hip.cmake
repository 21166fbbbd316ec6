# Compiles csrc/kernels/hip into one code object for each of UIF_HIP_ARCHITECTURES, with ziglang's clang and no
# ROCm. The environment variable UIF_NATIVE_HIP=0, or -DUIF_HIP=OFF, leaves them out.

# An in-place build is for quick edits, so it has them only on request.
if(UIF_INPLACE)
  set(hip_default OFF)
else()
  set(hip_default ON)
endif()
option(UIF_HIP "Build the AMD GPU kernels (Linux x86-64 only)" ${hip_default})

if("$ENV{UIF_NATIVE_HIP}" STREQUAL "0"
   OR NOT (UIF_HIP AND UIF_PYTHON AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
           AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_SIZEOF_VOID_P EQUAL 8))
  return()
endif()

execute_process(COMMAND "${Python_EXECUTABLE}" -c "import ziglang; print(ziglang.__path__[0])"
                OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE zig_missing ERROR_QUIET)
if(zig_missing)
  message(FATAL_ERROR "The AMD GPU kernels are compiled by ziglang, which ${Python_EXECUTABLE} cannot import. "
                      "Run `pip install ziglang`, or leave them out with UIF_NATIVE_HIP=0 or -DUIF_HIP=OFF.")
endif()

set(shared_with_opencl "${PROJECT_SOURCE_DIR}/python/uif_native/_backends/gpu")
set(hip_flags
  "-I${shared_with_opencl}" -x hip -std=c++17 -O3 -fno-strict-aliasing -Wall -Wextra $<$<BOOL:${UIF_WERROR}>:-Werror>
  --cuda-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -fhip-emit-relocatable
  -mcode-object-version=4  # the newest that ROCm 5 loads
  -fuse-cuid=none)         # the default hashes the build's path into a symbol
set(hip_objects "${PROJECT_BINARY_DIR}/hip")
set(hip_output "${hip_objects}")
if(UIF_INPLACE)
  set(hip_output "${PROJECT_SOURCE_DIR}/python/uif_native/_backends/hip")
endif()
file(MAKE_DIRECTORY "${hip_objects}")
file(GLOB hip_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/kernels/hip/*" "${shared_with_opencl}/kernels/*")

set(code_objects)
foreach(architecture IN LISTS UIF_HIP_ARCHITECTURES)
  set(object "${hip_objects}/${architecture}.o")
  set(code_object "${hip_output}/${architecture}.hsaco")
  add_custom_command(OUTPUT "${code_object}"
    COMMAND "${zig_folder}/zig" clang ${hip_flags} --offload-arch=${architecture} -c kernels.hip -o "${object}"
    COMMAND "${zig_folder}/zig" ld.lld -shared --no-undefined "${object}" -o "${code_object}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/csrc/kernels/hip"
    DEPENDS ${hip_sources}
    COMMENT "Building GPU kernels for ${architecture}"
    VERBATIM COMMAND_EXPAND_LISTS)
  list(APPEND code_objects "${code_object}")
endforeach()
add_custom_target(uif_hip ALL DEPENDS ${code_objects})
install(FILES ${code_objects} DESTINATION uif_native/_backends/hip)
