find_package(GTest REQUIRED)

# Optimising test code costs more time than it saves, so it has precompiled headers of its own.
function(kvmprof_test_code target)
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE GTest::gtest)
  if(first_test)
    target_precompile_headers(${target} REUSE_FROM ${first_test})
  else()
    set(first_test ${target} PARENT_SCOPE)
    target_precompile_headers(${target} PRIVATE ${PRECOMPILED_HEADERS} <gtest/gtest.h>)
  endif()
endfunction()

# One program for each folder of unit/, linked to the module of that name.
add_custom_target(unit_tests)
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
# The others wait for the first, whose headers they use.
list(PREPEND folders base)
list(REMOVE_DUPLICATES folders)
foreach(module ${folders})
  if(NOT TARGET kvmprof_${module})
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS unit/${module}/*.cpp)
  add_executable(${module}_test ${sources})
  target_link_libraries(${module}_test PRIVATE kvmprof_${module} GTest::gtest_main)
  target_include_directories(${module}_test PRIVATE unit ${PROJECT_SOURCE_DIR}/src/${module})
  kvmprof_test_code(${module}_test)
  add_dependencies(unit_tests ${module}_test)
  add_test(NAME unit.${module} COMMAND ${module}_test)
  set_tests_properties(unit.${module} PROPERTIES LABELS unit)
endforeach()

add_subdirectory(fuzz)
add_subdirectory(bench)

# The distribution's pytest belongs to the distribution's Python, which PATH may hide.
find_program(PYTHON python3 HINTS /usr/bin REQUIRED)

function(kvmprof_pytest name label path)
  add_test(NAME ${name} COMMAND ${PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/${path})
  # pytest's status is 0 when it skipped everything, so ctest learns that from the last line.
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} TIMEOUT 4000 ENVIRONMENT KVMPROF=$<TARGET_FILE:kvmprof>
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endfunction()

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} e2e/test_*.py)
foreach(file ${files})
  string(REGEX REPLACE "e2e/test_(.*)\\.py" "e2e.\\1" name ${file})
  kvmprof_pytest(${name} e2e ${file})
endforeach()

# One run for all lab tests, since they share one boot. Guests' shares of time need a CPU to be free.
kvmprof_pytest(lab lab lab)
set_tests_properties(lab PROPERTIES RUN_SERIAL ON)
