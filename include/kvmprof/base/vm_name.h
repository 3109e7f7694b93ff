#pragma once

#include <cstdint>
#include <string_view>

namespace kvmprof {

// Whether what the user typed means this VM: its name, with or without QEMU's "guest=", its uuid
// in either case, or the pid of its VMM.
bool names_vm(std::string_view selector, int32_t pid, std::string_view name, std::string_view uuid);

}  // namespace kvmprof
