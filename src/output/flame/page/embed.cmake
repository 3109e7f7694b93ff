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
# data/ adds up samples, view/ is what the address holds, search/ finds functions, and parts/ has
# what is seen. page.js ties them together.
read_page_files(PAGE_SCRIPT
  data/profile.js data/totals.js data/boxes.js data/selection.js data/hottest.js data/words.js
  view/view.js view/address.js view/zoom.js view/range.js view/choices.js
  search/query.js search/pattern.js search/finder.js search/matches.js
  parts/elements.js parts/canvas.js parts/layout.js parts/graph.js parts/cursor.js
  parts/tooltip.js parts/details.js parts/strip.js parts/table.js parts/controls.js
  page.js start.js)
configure_file(${CMAKE_CURRENT_LIST_DIR}/texts.cpp.in flame_page.cpp @ONLY)
target_sources(kvmprof_output PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/flame_page.cpp)
