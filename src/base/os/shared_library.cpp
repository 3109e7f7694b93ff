#include "kvmprof/base/os/shared_library.h"

#include <dlfcn.h>

#include "kvmprof/base/error.h"

namespace kvmprof::inline base {

SharedLibrary::SharedLibrary(const char* name)
    : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_LOCAL)) {}

void* SharedLibrary::address_of(const char* name) const {
  void* const address = is_loaded() ? dlsym(handle_, name) : nullptr;
  if (address == nullptr) fail("cannot load {} from {}; install that library", name, name_);
  return address;
}

}  // namespace kvmprof::inline base
