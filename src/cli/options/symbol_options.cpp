#include "options/symbol_options.h"

#include "kvmprof/base/os/file.h"

namespace kvmprof::cli {
namespace {

constexpr Placeholder kGuestFile{"[VM=]FILE", Completion::File};

// Both a file's name and "guest=NAME" may hold a '=', so what exists decides.
ksyms::GuestPath split_vm_and_path(const std::string& argument) {
  const size_t first = argument.find('=', argument.starts_with("guest=") ? 6 : 1);
  const size_t fallback = first == std::string::npos ? argument.find('=', 1) : first;
  if (fallback == std::string::npos || path_exists(argument)) return {.vm = {}, .path = argument};
  size_t split = argument.find('=', 1);
  while (split != std::string::npos && !path_exists(argument.substr(split + 1))) {
    split = argument.find('=', split + 1);
  }
  if (split == std::string::npos) split = fallback;
  return {.vm = argument.substr(0, split), .path = argument.substr(split + 1)};
}

Options::Handler append_to(std::vector<ksyms::GuestPath>& paths) {
  return
      [&paths](std::string_view value) { paths.push_back(split_vm_and_path(std::string(value))); };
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
