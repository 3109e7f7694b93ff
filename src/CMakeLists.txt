# The least versions are Debian 12's, the oldest that kvmprof is built and tested with.
find_package(Threads REQUIRED)
find_package(fmt 9.1 REQUIRED)
find_package(ZLIB 1.2.13 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(zydis 4.0 REQUIRED)
find_package(absl REQUIRED)  # accepts only an exact version, so pkg-config checks the least
find_package(PkgConfig REQUIRED)
foreach(least absl_base>=20220623 libarchive>=3.6 libbpf>=1.1 libdw>=0.188 libelf>=0.188
        liblzma>=5.4 libmicrohttpd>=0.9.75 libseccomp>=2.5
        libtraceevent>=1.7 libtracefs>=1.6.4 libunwind>=1.6 libzstd>=1.5.4 ncursesw>=6.4)
  string(REGEX MATCH "^[^>]+" library ${least})
  pkg_check_modules(${library} REQUIRED IMPORTED_TARGET ${least})
endforeach()
find_library(LIBIBERTY iberty REQUIRED)
find_path(PROTOZERO_HEADERS protozero/pbf_builder.hpp REQUIRED)
# Only the headers: these libraries are loaded when they are needed. LLVM's libunwind lacks this one.
find_path(LIBUNWIND_HEADERS libunwind-x86_64.h REQUIRED)
find_path(LIBARCHIVE_HEADERS archive_entry.h REQUIRED)
find_path(LIBIPT_HEADERS intel-pt.h REQUIRED)
find_path(LIBPFM_HEADERS perfmon/pfmlib_perf_event.h REQUIRED)

# These mostly wait for the user or the kernel, and -O2 would only lengthen the build.
set(cold_modules kvm http events counting probe live tui disks inject cli)

# A module sees its own headers and those of the modules that it uses, and no others: each gets an
# include folder with one link in it. So a wrong dependency does not compile.
function(kvmprof_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(main|cli11_parser)\\.cpp$")
  add_library(kvmprof_${name} STATIC ${sources})
  set(modules kvmprof_${name} ${modules} PARENT_SCOPE)

  set(headers ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${headers}/kvmprof)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/kvmprof/${name} ${headers}/kvmprof/${name} SYMBOLIC)
  target_include_directories(kvmprof_${name} PUBLIC ${headers} PRIVATE ${name})

  # Precompiled headers suit one level of optimisation. The first module of each level makes them.
  set(level O2)
  if(name IN_LIST cold_modules)
    set(level O1)
    target_compile_options(kvmprof_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(first_of_${level})
    target_precompile_headers(kvmprof_${name} REUSE_FROM ${first_of_${level}})
  else()
    set(first_of_${level} kvmprof_${name} PARENT_SCOPE)
    target_precompile_headers(kvmprof_${name} PRIVATE ${PRECOMPILED_HEADERS})
  endif()

  list(TRANSFORM module_USES PREPEND kvmprof_)
  target_link_libraries(kvmprof_${name} PUBLIC ${module_USES} ${module_LIBRARIES})
endfunction()

kvmprof_module(base LIBRARIES fmt::fmt absl::flat_hash_map absl::flat_hash_set absl::strings
               Threads::Threads ${CMAKE_DL_LIBS} PkgConfig::libseccomp)

kvmprof_module(perfdata USES base LIBRARIES PkgConfig::libzstd PkgConfig::libtraceevent)

kvmprof_module(symbols USES base LIBRARIES PkgConfig::libdw PkgConfig::libelf PkgConfig::liblzma
               PkgConfig::libzstd ZLIB::ZLIB ${LIBIBERTY} Zydis::Zydis)

kvmprof_module(ksyms USES symbols)

kvmprof_module(unwind USES base LIBRARIES PkgConfig::libdw PkgConfig::libelf Zydis::Zydis)
target_include_directories(kvmprof_unwind SYSTEM PRIVATE ${LIBUNWIND_HEADERS})

kvmprof_module(trace USES base LIBRARIES Zydis::Zydis)
target_include_directories(kvmprof_trace SYSTEM PRIVATE ${LIBIPT_HEADERS})

kvmprof_module(guest USES unwind LIBRARIES PkgConfig::libbpf PkgConfig::libelf)

kvmprof_module(kvm USES guest LIBRARIES nlohmann_json::nlohmann_json)

# libmicrohttpd is loaded by the HTTP process alone.
kvmprof_module(http USES base LIBRARIES ZLIB::ZLIB)
target_include_directories(kvmprof_http SYSTEM PRIVATE ${libmicrohttpd_INCLUDEDIR})

kvmprof_module(events USES perfdata kvm LIBRARIES PkgConfig::libtracefs)
target_include_directories(kvmprof_events SYSTEM PRIVATE ${LIBPFM_HEADERS})

kvmprof_module(probe USES events)

# What runs in the probe's own process. Only cli links it, so the recorder cannot call into it.
kvmprof_module(probe_child USES probe)

kvmprof_module(record USES probe ksyms LIBRARIES PkgConfig::libbpf)

kvmprof_module(resolve USES perfdata ksyms trace unwind)

kvmprof_module(disks USES guest resolve)

kvmprof_module(inject USES resolve)

kvmprof_module(analysis USES resolve)

kvmprof_module(output USES analysis LIBRARIES ZLIB::ZLIB)
target_include_directories(kvmprof_output SYSTEM PRIVATE ${PROTOZERO_HEADERS} ${LIBARCHIVE_HEADERS})
target_link_libraries(kvmprof_output PRIVATE nlohmann_json::nlohmann_json)
include(output/flame/page/embed.cmake)

kvmprof_module(counting USES events analysis)

kvmprof_module(live USES record analysis)

kvmprof_module(serve USES live output http)

kvmprof_module(tui USES live output LIBRARIES ${ncursesw_LINK_LIBRARIES})

# CLI11 takes long to compile and runs only briefly, so its one source is not optimised. That source
# is a library of its own, linked after all modules: of the copies of a template, such as
# std::string's, the linker keeps the first.
add_library(kvmprof_cli11 STATIC cli/parse/cli11_parser.cpp)
set_source_files_properties(cli/parse/cli11_parser.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(kvmprof_cli11 PRIVATE -O0)
target_link_libraries(kvmprof_cli11 PRIVATE CLI11::CLI11)

kvmprof_module(cli USES counting disks inject probe_child serve tui LIBRARIES kvmprof_cli11)
target_compile_definitions(kvmprof_cli PRIVATE KVMPROF_VERSION="${PROJECT_VERSION}")

add_executable(kvmprof cli/main.cpp)
target_link_libraries(kvmprof PRIVATE ${modules})
set_target_properties(kvmprof PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(manual)
