#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/memory/physical_memory.h"
#include "kvmprof/guest/x86/mmu/paging.h"

namespace kvmprof::guest {

// The page of KEY=VALUE lines that a kernel writes at boot, for those who read its crash dump.
class Vmcoreinfo {
 public:
  static constexpr std::string_view kStart = "OSRELEASE=";

  // Has no keys when the page cannot be read.
  Vmcoreinfo(const PhysicalMemory& memory, GuestPhysical page) {
    std::array<std::byte, kGuestPageSize> bytes{};
    if (memory.read(page, bytes)) lines_ = ByteReader(bytes).padded_string(bytes.size());
  }

  // Empty when the key is missing.
  std::string_view text(std::string_view key) const {
    for (std::string_view rest = lines_; !rest.empty();) {
      std::string_view line = take_until(rest, '\n');
      if (take_until(line, '=') == key) return line;
    }
    return {};
  }

  std::optional<GuestVirtual> symbol(std::string_view name) const {
    const std::optional<uint64_t> address = parse_hex(text(fmt::format("SYMBOL({})", name)));
    return address ? std::optional(GuestVirtual(*address)) : std::nullopt;
  }

  std::optional<int64_t> number(std::string_view name) const {
    return parse_integer<int64_t>(text(fmt::format("NUMBER({})", name)));
  }

  BuildId build_id() const {
    const std::string_view digits = text("BUILD-ID");
    ByteBuffer bytes;
    for (size_t at = 0; at + 2 <= digits.size(); at += 2) {
      const std::optional<uint8_t> byte = parse_integer<uint8_t>(digits.substr(at, 2), 16);
      if (!byte) return {};
      bytes.push_back(std::byte{*byte});
    }
    return BuildId(bytes);
  }

  // Since Linux 6.0 (5fd8fea935a1).
  bool locates_kallsyms() const { return symbol("kallsyms_names").has_value(); }

 private:
  std::string lines_;
};

}  // namespace kvmprof::guest
