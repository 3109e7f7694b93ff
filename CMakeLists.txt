cmake_minimum_required(VERSION 3.22)
project(kvmprof VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A perf-compatible profiler for KVM hosts and their guests")

option(KVMPROF_WERROR "Treat compiler warnings as errors" OFF)
option(BUILD_TESTING "Build the tests" ON)
set(KVMPROF_SANITIZERS "" CACHE STRING "A list for -fsanitize, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Most of a source's compile time goes into templates that its neighbours instantiate too. So the
# sources of a module are compiled as one, and their private names must differ.
option(CMAKE_UNITY_BUILD "Compile the sources of a module as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let every checkout share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    add_compile_options(-fpch-preprocess)
  endif()
endif()

# Designated initialisers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wconversion -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_UNITY_BUILD)
  # GCC takes a source that a unity file includes for a header.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
  # GCC collects its own garbage from 128 MiB on, which takes an eighth of such a file's time.
  add_compile_options(--param=ggc-min-heapsize=1000000)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # False alarms inside std::string; see GCC bug 105329.
  add_compile_options(-Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
endif()
add_link_options(LINKER:--as-needed)
if(KVMPROF_WERROR)
  add_compile_options(-Werror)
endif()
if(KVMPROF_SANITIZERS)
  add_compile_options(-fsanitize=${KVMPROF_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${KVMPROF_SANITIZERS})
endif()

# The libraries' headers that most sources include are parsed once; each source still includes what
# it uses. A file of ours here would put the checkout's path into every key of ccache.
set(PRECOMPILED_HEADERS
    <algorithm> <array> <atomic> <charconv> <chrono> <deque> <functional> <map> <memory> <mutex>
    <optional> <ranges> <set> <span> <string> <thread> <variant> <vector>
    <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/strings/str_join.h>
    <fmt/core.h>)

add_subdirectory(src)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/packaging.cmake)
