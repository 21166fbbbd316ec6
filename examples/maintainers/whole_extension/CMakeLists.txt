cmake_minimum_required(VERSION 3.21...3.31)
project(whole_extension LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
add_library(smoothing STATIC smoothing.cpp)
set_target_properties(smoothing PROPERTIES POSITION_INDEPENDENT_CODE ON)
pybind11_add_module(_native NO_EXTRAS module.cpp)
target_link_libraries(_native PRIVATE smoothing)
install(TARGETS _native DESTINATION whole_extension)

find_package(UifNative CONFIG REQUIRED)
uif_add_extension_variants(_native DESTINATION whole_extension VARIANTS baseline avx2 LIBRARIES smoothing
                           ENVIRONMENT WHOLE_EXTENSION_CPU)
