# A program for the build alone: it writes the man pages and the shells' completion.
add_executable(write_manual write_manual.cpp bash_completion.cpp command_tree.cpp zsh_completion.cpp)
target_link_libraries(write_manual PRIVATE kvmprof_cli)
target_precompile_headers(write_manual REUSE_FROM kvmprof_base)

set(manual ${PROJECT_BINARY_DIR}/manual)
add_custom_command(
  OUTPUT ${manual}/man1/kvmprof.1 ${manual}/bash/kvmprof ${manual}/zsh/_kvmprof
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
  COMMAND write_manual ${CMAKE_CURRENT_SOURCE_DIR} ${manual} ${PROJECT_VERSION}
  DEPENDS write_manual completion.sh completion.zsh kvmprof.man
  COMMENT "Writing man pages and completion")
add_custom_target(manual ALL DEPENDS ${manual}/man1/kvmprof.1)
