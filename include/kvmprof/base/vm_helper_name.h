// The names that Linux gives the kernel threads which work for one VM.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {

constexpr int32_t kKthreaddPid = 2;  // the parent of every kernel thread

struct VmHelperName {
  enum class Number : uint8_t {
    Thread,     // the VMM's thread that set the helper up, as the host counts it
    OwnVmmPid,  // the VMM, as its own pid namespace counts it
    CutOff,     // the name was too long
  };

  Number means = Number::CutOff;
  int32_t number = 0;
};

// Anybody can take such a name, so it means something only for a kernel thread. The PIT's thread is
// always one. vhost workers are threads of the VMM since Linux 6.4, and the other since 6.12.
inline std::optional<VmHelperName> parse_vm_helper_name(std::string_view name) {
  using enum VmHelperName::Number;
  if (name == "kvm-nx-lpage-re") return VmHelperName{};
  const bool is_pit = consume_prefix(name, "kvm-pit/");
  if (!is_pit && !consume_prefix(name, "vhost-") && !consume_prefix(name, "kvm-nx-lpage-recovery-"))
    return std::nullopt;
  const std::optional<int32_t> number = parse_integer<int32_t>(name);
  if (!number || *number <= 0) return std::nullopt;
  return VmHelperName{is_pit ? OwnVmmPid : Thread, *number};
}

}  // namespace kvmprof::inline base
