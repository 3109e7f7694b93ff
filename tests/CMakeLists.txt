find_package(GTest REQUIRED)

# One program for each folder of unit/, linked to the module of that name.
add_custom_target(unit_tests)
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
foreach(module ${folders})
  if(NOT TARGET kvmprof_${module})
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS unit/${module}/*.cpp)
  add_executable(${module}_test ${sources})
  target_link_libraries(${module}_test PRIVATE kvmprof_${module} GTest::gtest_main)
  target_include_directories(${module}_test PRIVATE unit ${PROJECT_SOURCE_DIR}/src/${module})
  # Optimising test code costs more time than it saves.
  target_compile_options(${module}_test PRIVATE -O0)
  add_dependencies(unit_tests ${module}_test)
  add_test(NAME unit.${module} COMMAND ${module}_test)
  set_tests_properties(unit.${module} PROPERTIES LABELS unit)
endforeach()
