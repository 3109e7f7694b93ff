# Builds the page's files into kvmprof_output. A change to one of them configures the build anew.
function(read_page_files variable)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(path IN LISTS ARGN)
    file(READ ${path} text)
    string(APPEND all "${text}")
  endforeach()
  set(${variable} "${all}" PARENT_SCOPE)
endfunction()

read_page_files(PAGE_STYLE style.css)
read_page_files(PAGE_BODY body.html)
read_page_files(PAGE_SCRIPT
  profile.js totals.js boxes.js selection.js hottest.js query.js matches.js
  view.js address.js zoom.js range.js choices.js
  elements.js canvas.js layout.js graph.js cursor.js tooltip.js details.js strip.js table.js
  controls.js page.js start.js)
configure_file(${CMAKE_CURRENT_LIST_DIR}/texts.cpp.in flame_page.cpp @ONLY)
target_sources(kvmprof_output PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/flame_page.cpp)
