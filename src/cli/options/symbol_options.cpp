#include "options/symbol_options.h"

namespace kvmprof::cli {
namespace {

constexpr Placeholder kGuestFile{"[VM=]FILE", Completion::File};

Options::Handler append_to(std::vector<std::string>& values) {
  return [&values](std::string_view value) { values.emplace_back(value); };
}

}  // namespace

void declare_guest_options(Options& options, ksyms::KernelFiles& files, bool& guest_code) {
  options.value("--guestkallsyms", kGuestFile, "a copy of a guest's /proc/kallsyms; repeatable",
                append_to(files.guest_kallsyms));
  options.value("--guestmodules", kGuestFile, "a copy of a guest's /proc/modules; repeatable",
                append_to(files.guest_modules));
  options.value("--guestvmlinux", kGuestFile, "a guest kernel's ELF file; repeatable",
                append_to(files.guest_vmlinux));
  declare_guest_mount(options, files);
  options.flag("--guest-code", "guests run their VMM's own code, at the same addresses",
               guest_code);
}

void declare_guest_mount(Options& options, ksyms::KernelFiles& files) {
  options.value("--guestmount", kFolderValue,
                "DIR/PID/ is the root of the guest whose VMM has that pid", files.guest_mount);
}

void declare_guest_roots(Options& options, ksyms::KernelFiles& files) {
  options.value("--guestroot", {"[VM=]DIR", Completion::Folder},
                "a copy or mount of a guest's file system; repeatable",
                append_to(files.guest_roots));
}

}  // namespace kvmprof::cli
