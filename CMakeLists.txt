cmake_minimum_required(VERSION 3.18...3.30)
project(ferrule LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR "Ferrule needs a C++20 compiler to build its kernels, and none was found. Install one, and try again:\n"
    "  Debian, Ubuntu:  sudo apt install g++\n  Fedora:          sudo dnf install gcc-c++\n  macOS:           xcode-select --install")
endif()
enable_language(CXX)

option(FERRULE_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB OPERATIONS CONFIGURE_DEPENDS csrc/runtime/operations/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  csrc/bindings.cpp csrc/isa/portable.cpp ${OPERATIONS}
  csrc/runtime/processor.cpp csrc/runtime/program.cpp csrc/runtime/sampling.cpp csrc/runtime/thread_pool.cpp)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(_native PRIVATE csrc/isa/avx2.cpp csrc/isa/avx512.cpp)
  set_source_files_properties(csrc/isa/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(csrc/isa/avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512vnni")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(_native PRIVATE csrc/isa/neon.cpp)
endif()

# Contraction would let the compiler round differently in different tiles, and rows would differ by batch.
target_compile_options(_native PRIVATE -O3 -ffp-contract=off -fno-math-errno -Wall -Wextra
  $<$<BOOL:${FERRULE_WERROR}>:-Werror>)
target_link_libraries(_native PRIVATE Threads::Threads)
install(TARGETS _native LIBRARY DESTINATION ferrule)
