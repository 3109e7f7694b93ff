#include "kvmprof/base/vm_name.h"

#include <algorithm>
#include <cctype>

#include "kvmprof/base/text.h"

namespace kvmprof {

bool names_vm(std::string_view selector, int32_t pid, std::string_view name,
              std::string_view uuid) {
  const auto same_letter = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  if (selector.empty()) return false;
  if (parse_integer<int32_t>(selector) == pid) return true;
  if (std::ranges::equal(selector, uuid, same_letter)) return true;
  consume_prefix(selector, "guest=");
  consume_prefix(name, "guest=");
  return !name.empty() && selector == name;
}

}  // namespace kvmprof
