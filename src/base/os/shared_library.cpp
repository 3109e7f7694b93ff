#include "kvmprof/base/os/shared_library.h"

#include <dlfcn.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shortage.h"

namespace kvmprof::inline base {

SharedLibrary::SharedLibrary(const char* name)
    : name_(name), handle_(dlopen(name, RTLD_LAZY | RTLD_LOCAL)) {
  if (is_loaded()) return;
  // The loader sets no errno, and says "cannot map" or "failed to map" when mmap() fails.
  const std::string_view cause = dlerror();
  const auto says = [&](std::string_view part) {
    return cause.find(part) != std::string_view::npos;
  };
  for (const int code : {EMFILE, ENFILE, ENOMEM}) {
    if (says(errno_text(code))) remember_shortage(code);
  }
  if (says(" map ")) remember_shortage(ENOMEM);
}

void* SharedLibrary::address_of(const char* name) const {
  void* const address = is_loaded() ? dlsym(handle_, name) : nullptr;
  if (!is_loaded() && remembered_shortage() != 0)
    fail("cannot load {}: {}", name_, errno_text(remembered_shortage()));
  if (address == nullptr) fail("cannot load {} from {}; install that library", name, name_);
  return address;
}

}  // namespace kvmprof::inline base
