#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kvmprof::inline base {

// Whether what the user typed means this VM: its name, with or without QEMU's "guest=", its uuid
// in either case, or the pid of its VMM.
bool names_vm(std::string_view selector, int32_t pid, std::string_view name, std::string_view uuid);

// The number in the name that a VMM gave a vCPU's thread, such as "CPU 3/KVM".
std::optional<uint16_t> vcpu_index_in_name(std::string_view name);

}  // namespace kvmprof::inline base
