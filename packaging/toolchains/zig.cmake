# Builds with the clang in PyPI's `ziglang` package, which links against an old glibc, brings its own
# libc++ and cross-compiles, all without a container. This is the compiler of the engine-free wheels.
#
#   cmake -S . -B build/zig -G Ninja --toolchain packaging/toolchains/zig.cmake
#
# ZIG_TARGET  x86_64-linux-gnu.2.17, aarch64-linux-gnu.2.17, x86_64-windows-gnu, aarch64-macos.11.0, ...
#             The default is this machine's architecture with glibc 2.17.
# ZIG         The zig program. The default is that of the `python` on PATH, else `zig` on PATH.

if(NOT ZIG)
  execute_process(
    COMMAND python -c "import ziglang; print(ziglang.__path__[0], end='')"
    OUTPUT_VARIABLE _ziglang_folder
    ERROR_QUIET)
  find_program(ZIG zig HINTS "${_ziglang_folder}")
  if(NOT ZIG)
    message(FATAL_ERROR "zig was not found: run `python -m pip install ziglang`, or pass -DZIG=<program>.")
  endif()
endif()
set(ZIG_TARGET "${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu.2.17" CACHE STRING "zig's name for the target")
set(ZIG_WRAPPERS "${CMAKE_BINARY_DIR}/zig" CACHE INTERNAL "")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET ZIG_WRAPPERS)

if(NOT ZIG_TARGET MATCHES "^(x86_64|aarch64)-(linux|windows|macos)")
  message(FATAL_ERROR "ZIG_TARGET is '${ZIG_TARGET}'; expected a name such as aarch64-linux-gnu.2.17.")
endif()
set(_zig_processor "${CMAKE_MATCH_1}")
if(CMAKE_MATCH_2 STREQUAL "windows")
  set(CMAKE_SYSTEM_NAME Windows)
elseif(CMAKE_MATCH_2 STREQUAL "macos")
  set(CMAKE_SYSTEM_NAME Darwin)
elseif(NOT _zig_processor STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR OR NOT CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux")
  set(CMAKE_SYSTEM_NAME Linux)
endif()
set(CMAKE_SYSTEM_PROCESSOR "${_zig_processor}")

# CMake and ccache want each tool to be one program. Without -target, zig would compile for this very CPU.
function(_zig_tool variable name arguments)
  set(script "${ZIG_WRAPPERS}/${name}")
  file(CONFIGURE OUTPUT "${script}" CONTENT "#!/bin/sh\nexec '${ZIG}' ${arguments} \"$@\"\n" @ONLY)
  file(CHMOD "${script}" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(${variable} "${script}" CACHE FILEPATH "")
endfunction()
# zig spends over a minute building libc++ for each mix of -O and -s that it meets, CMake's probes included.
_zig_tool(CMAKE_CXX_COMPILER clang++ "c++ -target ${ZIG_TARGET} -O2 -s")
_zig_tool(CMAKE_AR ar ar)
_zig_tool(CMAKE_RANLIB ranlib ranlib)

set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Otherwise pybind11 tries out -flto, and zig builds one more libc++ to answer.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
