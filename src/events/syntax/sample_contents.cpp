#include "kvmprof/events/syntax/sample_contents.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>

#include "kvmprof/events/x86/sampled_registers.h"

namespace kvmprof::events {
namespace {

// The last two are newer than the kernel headers of some systems that we build on.
constexpr auto kBranchFilters = std::to_array<Choice<uint64_t>>({
    {"any", PERF_SAMPLE_BRANCH_ANY},
    {"any_call", PERF_SAMPLE_BRANCH_ANY_CALL},
    {"any_ret", PERF_SAMPLE_BRANCH_ANY_RETURN},
    {"call", PERF_SAMPLE_BRANCH_CALL},
    {"ind_call", PERF_SAMPLE_BRANCH_IND_CALL},
    {"ind_jmp", PERF_SAMPLE_BRANCH_IND_JUMP},
    {"cond", PERF_SAMPLE_BRANCH_COND},
    {"stack", PERF_SAMPLE_BRANCH_CALL_STACK},
    {"u", PERF_SAMPLE_BRANCH_USER},
    {"k", PERF_SAMPLE_BRANCH_KERNEL},
    {"hv", PERF_SAMPLE_BRANCH_HV},
    {"in_tx", PERF_SAMPLE_BRANCH_IN_TX},
    {"no_tx", PERF_SAMPLE_BRANCH_NO_TX},
    {"abort_tx", PERF_SAMPLE_BRANCH_ABORT_TX},
    {"no_flags", PERF_SAMPLE_BRANCH_NO_FLAGS},
    {"no_cycles", PERF_SAMPLE_BRANCH_NO_CYCLES},
    {"save_type", PERF_SAMPLE_BRANCH_TYPE_SAVE},
    {"hw_index", PERF_SAMPLE_BRANCH_HW_INDEX},
    {"priv", 1 << 18},
    {"counter", 1 << 19},
});

std::optional<uint64_t> bits_of_register(std::string_view name) {
  const auto is_named = [&](std::string_view known) { return lower_case(known) == name; };
  const auto* const found = std::ranges::find_if(kRegisterNames, is_named);
  if (found != kRegisterNames.end()) return uint64_t{1} << (found - kRegisterNames.begin());
  const auto number = consume_prefix(name, "xmm") ? parse_integer<uint8_t>(name) : std::nullopt;
  if (!number || *number >= kVectorRegisters) return std::nullopt;
  return uint64_t{3} << (kFirstVectorRegister + (2 * *number));
}

std::string available_registers() {
  ChoiceNames names(kRegisterNames.begin(), kRegisterNames.end());
  std::erase(names, "");
  return fmt::format("available registers: {}; and for -I with a precise event, XMM0 to XMM{}",
                     join(names, " "), kVectorRegisters - 1);
}

}  // namespace

uint64_t parse_branch_filter(std::string_view text) {
  const std::vector<std::string_view> names = split(text, ',');
  if (names.empty()) refuse_choice(text, branch_filter_names());
  uint64_t bits = 0;
  for (const std::string_view name : names) bits |= choose(kBranchFilters, lower_case(name)).value;
  return bits;
}

ChoiceNames branch_filter_names() { return choice_names(kBranchFilters); }

uint64_t parse_registers(std::string_view text) {
  uint64_t mask = 0;
  for (const std::string_view name : split(text, ',')) {
    if (name == "?") fail_usage("{}", available_registers());
    const std::optional<uint64_t> bits = bits_of_register(lower_case(name));
    if (!bits) fail_usage("there is no register '{}'; {}", printable(name), available_registers());
    mask |= *bits;
  }
  return mask == 0 ? kUnwindRegisters : mask;
}

}  // namespace kvmprof::events
