cmake_minimum_required(VERSION 3.21...3.31)
project(kernel_variants LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native module.cpp)
install(TARGETS _native DESTINATION kernel_variants)

find_package(UifNative CONFIG REQUIRED)
uif_add_variants(_native SOURCES kernels.cpp VARIANTS baseline avx2 avx512 neon_dotprod
                 ENVIRONMENT KERNEL_VARIANTS_CPU)
