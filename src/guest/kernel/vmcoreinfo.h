#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kvmprof/base/build_id.h"
#include "kvmprof/guest/memory/physical_memory.h"

namespace kvmprof::guest {

// The page of KEY=VALUE lines that a kernel writes at boot, for those who read its crash dump.
class Vmcoreinfo {
 public:
  static constexpr std::string_view kStart = "OSRELEASE=";

  // Has no keys when the page cannot be read.
  Vmcoreinfo(const PhysicalMemory& memory, GuestPhysical page);

  // Empty when the key is missing.
  std::string_view text(std::string_view key) const;
  std::optional<GuestVirtual> symbol(std::string_view name) const;
  std::optional<int64_t> number(std::string_view name) const;
  BuildId build_id() const;

  // Since Linux 6.0 (5fd8fea935a1).
  bool locates_kallsyms() const { return symbol("kallsyms_names").has_value(); }

 private:
  std::string lines_;
};

}  // namespace kvmprof::guest
