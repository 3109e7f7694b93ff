#include "x86/libunwind/libunwind_library.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shared_library.h"

namespace kvmprof::unwind {
namespace {

constexpr const char* kLibraryName = "libunwind-x86_64.so.8";

template <typename Function>
void look_up(const SharedLibrary& library, const char* name, Function*& function) {
  function = library.function<Function>(name);
}

}  // namespace

Libunwind::Libunwind() {
  const SharedLibrary library(kLibraryName);
  if (!library.is_loaded()) {
    fail("cannot load {}; install libunwind8, or leave out --unwinder libunwind", kLibraryName);
  }
  look_up(library, "_Ux86_64_create_addr_space", create_addr_space);
  look_up(library, "_Ux86_64_destroy_addr_space", destroy_addr_space);
  look_up(library, "_Ux86_64_set_caching_policy", set_caching_policy);
  look_up(library, "_Ux86_64_init_remote", init_remote);
  look_up(library, "_Ux86_64_step", step);
  look_up(library, "_Ux86_64_get_reg", get_reg);
  look_up(library, "_Ux86_64_dwarf_search_unwind_table", search_unwind_table);
}

}  // namespace kvmprof::unwind
