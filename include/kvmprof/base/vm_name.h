#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvmprof::inline base {

// Whether what the user typed means this VM: its name, with or without QEMU's "guest=", its uuid
// in either case, or the pid of its VMM.
bool names_vm(std::string_view selector, int32_t pid, std::string_view name, std::string_view uuid);

// What the user typed for one VM, as names_vm() takes it, or "all" for every VM.
class VmSelector {
 public:
  explicit VmSelector(std::string_view text) : text_(text) {}

  const std::string& text() const { return text_; }
  bool is_all() const { return text_ == "all"; }
  // For anything with a pid, a name and a uuid.
  bool selects(const auto& vm) const {
    return is_all() || names_vm(text_, vm.pid, vm.name, vm.uuid);
  }
  bool operator==(const VmSelector&) const = default;

 private:
  std::string text_;
};
using VmSelectors = std::vector<VmSelector>;

// "web1,db"
std::string listed(const VmSelectors& vms);

// The number in the name that a VMM gave a vCPU's thread, such as "CPU 3/KVM".
std::optional<uint16_t> vcpu_index_in_name(std::string_view name);

}  // namespace kvmprof::inline base
