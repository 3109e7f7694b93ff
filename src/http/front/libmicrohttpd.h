#pragma once

#include <microhttpd.h>

#include "kvmprof/base/os/shared_library.h"

namespace kvmprof::http {

// Linking to the library would have it and GnuTLS loaded at every start of kvmprof. Its functions
// are all looked up here, before the sandbox closes.
struct Microhttpd {
  SharedLibrary library{"libmicrohttpd.so.12"};

// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define KVMPROF_MHD(name) \
  decltype(&MHD_##name) name = library.function<decltype(MHD_##name)>("MHD_" #name)
  // NOLINTEND(bugprone-macro-parentheses)
  KVMPROF_MHD(start_daemon);
  KVMPROF_MHD(get_daemon_info);
  KVMPROF_MHD(get_timeout);
  KVMPROF_MHD(run);
  KVMPROF_MHD(get_connection_info);
  KVMPROF_MHD(get_connection_values_n);
  KVMPROF_MHD(suspend_connection);
  KVMPROF_MHD(resume_connection);
  KVMPROF_MHD(create_response_from_buffer);
  KVMPROF_MHD(create_response_from_callback);
  KVMPROF_MHD(create_response_from_fd64);
  KVMPROF_MHD(add_response_header);
  KVMPROF_MHD(queue_response);
  KVMPROF_MHD(destroy_response);
#undef KVMPROF_MHD
};

}  // namespace kvmprof::http
