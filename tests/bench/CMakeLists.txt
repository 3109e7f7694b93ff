add_executable(code_rules_check EXCLUDE_FROM_ALL oracle/code_rules_check.cpp)
target_link_libraries(code_rules_check PRIVATE kvmprof_resolve)
target_include_directories(code_rules_check PRIVATE ${PROJECT_SOURCE_DIR}/src/unwind)
set_target_properties(code_rules_check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Always configured where the library is, so that lint has the flags, but built only when asked for.
find_package(benchmark QUIET)
if(benchmark_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(microbench EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(microbench PRIVATE kvmprof_resolve benchmark::benchmark_main)
  set_target_properties(microbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
