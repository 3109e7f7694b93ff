#include "kvmprof/base/vm_name.h"

#include <array>

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {

bool names_vm(std::string_view selector, int32_t pid, std::string_view name,
              std::string_view uuid) {
  if (selector.empty()) return false;
  if (parse_integer<int32_t>(selector) == pid) return true;
  if (lower_case(selector) == lower_case(uuid)) return true;
  consume_prefix(selector, "guest=");
  consume_prefix(name, "guest=");
  return !name.empty() && selector == name;
}

std::string listed(const VmSelectors& vms) {
  return absl::StrJoin(vms, ",",
                       [](std::string* text, const VmSelector& vm) { *text += vm.text(); });
}

std::optional<uint16_t> vcpu_index_in_name(std::string_view name) {
  // QEMU, Firecracker, Cloud Hypervisor, crosvm and kvmtool.
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"CPU ", "fc_vcpu ", "vcpu", "crosvm_vcpu", "kvm-vcpu-"});
  for (const std::string_view prefix : kPrefixes) {
    if (!consume_prefix(name, prefix)) continue;
    consume_suffix(name, "/KVM");
    return parse_integer<uint16_t>(name);
  }
  return std::nullopt;
}

}  // namespace kvmprof::inline base
