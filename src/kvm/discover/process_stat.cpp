#include "discover/process_stat.h"

#include <vector>

#include "kvmprof/base/text.h"

namespace kvmprof::kvm {

ProcessStat parse_process_stat(std::string_view text) {
  // The second field is the name in parentheses, which may hold spaces and parentheses itself.
  const std::vector<std::string_view> from_third = split(text.substr(text.rfind(')') + 1), ' ');
  // Numbered as in proc(5).
  const auto field = [&](size_t number) {
    return number - 3 < from_third.size() ? parse_integer(from_third[number - 3]).value_or(0) : 0;
  };
  constexpr uint64_t kForkNoExec = 0x40;
  return {.parent = static_cast<int>(field(4)),
          .forked_without_exec = (field(9) & kForkNoExec) != 0,
          .guest_ticks = field(43)};
}

}  // namespace kvmprof::kvm
