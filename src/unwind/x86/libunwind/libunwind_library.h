#pragma once

#include <libunwind-x86_64.h>

namespace kvmprof::unwind {

// libunwind defines _Unwind_RaiseException and its kin, so linking to it could put it in charge of
// our own exceptions. It is loaded in private instead, and only for those who ask for it.
struct Libunwind {
  Libunwind();

  // Exported for the library's own ptrace and core file support, but in no header.
  using SearchTable = int(unw_addr_space_t, unw_word_t ip, unw_dyn_info_t*, unw_proc_info_t*,
                          int need_unwind_info, void* argument);

  decltype(unw_create_addr_space)* create_addr_space = nullptr;
  decltype(unw_destroy_addr_space)* destroy_addr_space = nullptr;
  decltype(unw_set_caching_policy)* set_caching_policy = nullptr;
  decltype(unw_init_remote)* init_remote = nullptr;
  decltype(unw_step)* step = nullptr;
  decltype(unw_get_reg)* get_reg = nullptr;
  SearchTable* search_unwind_table = nullptr;
};

}  // namespace kvmprof::unwind
