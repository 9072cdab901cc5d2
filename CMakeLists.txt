cmake_minimum_required(VERSION 3.18...3.30)
project(ferrule LANGUAGES NONE)

if(WIN32)
  message(FATAL_ERROR "Ferrule does not run on Windows itself, since it needs POSIX processes and signals. Install it in WSL 2.")
endif()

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
  csrc/bindings.cpp csrc/isa/portable.cpp ${OPERATIONS} csrc/runtime/dispatch.cpp csrc/runtime/twin_check.cpp
  csrc/runtime/processor.cpp csrc/runtime/program.cpp csrc/runtime/sampling.cpp csrc/runtime/thread_pool.cpp)

# Builds csrc/isa/NAME.cpp with the flags that follow. An OPTIONAL one is left out if the compiler is too old for them.
include(CheckCXXCompilerFlag)
function(add_kernels name)
  cmake_parse_arguments(PARSE_ARGV 1 KERNELS OPTIONAL "" "")
  string(TOUPPER FERRULE_${name} macro)
  if(KERNELS_OPTIONAL)
    list(JOIN KERNELS_UNPARSED_ARGUMENTS " " flags)
    check_cxx_compiler_flag("${flags}" ${macro})
    if(NOT ${macro})
      return()
    endif()
    set_property(SOURCE csrc/runtime/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${macro})
  endif()
  target_sources(_native PRIVATE csrc/isa/${name}.cpp)
  set_source_files_properties(csrc/isa/${name}.cpp PROPERTIES COMPILE_OPTIONS "${KERNELS_UNPARSED_ARGUMENTS}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma -mf16c)
  add_kernels(avxvnni OPTIONAL -mavx2 -mfma -mf16c -mavxvnni)
  add_kernels(avx512bw -mavx512f -mavx512bw)
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512vnni)
  add_kernels(amx OPTIONAL -mavx512f -mavx512bw -mavx512vnni -mamx-tile -mamx-int8)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernels(neon)
  add_kernels(dotprod OPTIONAL -march=armv8.2-a+dotprod)
  add_kernels(i8mm OPTIONAL -march=armv8.2-a+dotprod+i8mm)
endif()

# Contraction would let the compiler round differently in different tiles, and rows would differ by batch.
target_compile_options(_native PRIVATE -O3 -ffp-contract=off -fno-math-errno -Wall -Wextra
  $<$<BOOL:${FERRULE_WERROR}>:-Werror>)
target_link_libraries(_native PRIVATE Threads::Threads)
install(TARGETS _native LIBRARY DESTINATION ferrule)
