#include "symbol_options.h"

namespace kvmprof {

void declare_guest_options(Options& options, KernelFiles& files, bool& guest_code) {
  const auto append_to = [](std::vector<std::string>& values) {
    return [&values](std::string_view value) { values.emplace_back(value); };
  };
  options.value("--guestkallsyms", "[VM=]FILE", "a copy of a guest's /proc/kallsyms; repeatable",
                append_to(files.guest_kallsyms));
  options.value("--guestmodules", "[VM=]FILE", "a copy of a guest's /proc/modules; repeatable",
                append_to(files.guest_modules));
  options.value("--guestvmlinux", "[VM=]FILE", "a guest kernel's ELF file; repeatable",
                append_to(files.guest_vmlinux));
  options.value("--guestmount", "DIR", "DIR/PID/ is the root of the guest whose VMM has that pid",
                files.guest_mount);
  options.flag("--guest-code", "guests run their VMM's own code, at the same addresses",
               guest_code);
}

}  // namespace kvmprof
