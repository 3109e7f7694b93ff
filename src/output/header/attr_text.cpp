#include <array>
#include <ranges>
#include <vector>

#include "kvmprof/base/text.h"
#include "kvmprof/output/header/header_printer.h"

namespace kvmprof::output {
namespace {

// Each list names bits from the lowest up.
constexpr std::string_view kFlags =
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap "
    "comm freq inherit_stat enable_on_exec task watermark precise_ip mmap_data sample_id_all "
    "exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec "
    "use_clockid context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup "
    "text_poke build_id inherit_thread remove_on_exec sigtrap defer_callchain defer_output";
constexpr std::string_view kSampleFields =
    "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER STACK_USER "
    "WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE "
    "CODE_PAGE_SIZE WEIGHT_STRUCT";
constexpr std::string_view kReadFormats = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
constexpr std::string_view kBranchKinds =
    "USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK IND_JUMP "
    "CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";

class FieldList {
 public:
  explicit FieldList(std::string_view equals) : equals_(equals) {}

  void decimal(std::string_view name, auto value) {
    if (value != 0) fields_.push_back(fmt::format("{}{}{}", name, equals_, value));
  }
  void hex(std::string_view name, uint64_t value) {
    if (value != 0) fields_.push_back(fmt::format("{}{}{:#x}", name, equals_, value));
  }
  // Names the bits that are set, those within each of `masks` in turn.
  void bits(std::string_view name, uint64_t value, std::string_view bit_names,
            std::initializer_list<uint64_t> masks = {UINT64_MAX}) {
    std::vector<std::string_view> names;
    for (const uint64_t mask : masks) {
      for (uint64_t rest = value & mask; const std::string_view bit_name : split(bit_names, ' ')) {
        if ((rest & 1) != 0) names.push_back(bit_name);
        rest >>= 1;
      }
    }
    if (!names.empty()) fields_.push_back(fmt::format("{}{}{}", name, equals_, join(names, "|")));
  }
  void flags(uint64_t bits) {
    for (std::string_view names = kFlags; !names.empty();) {
      const std::string_view name = take_word(names);
      const int width = name == "precise_ip" ? 2 : 1;
      decimal(name, bits & ((1U << width) - 1));
      bits >>= width;
    }
  }

  std::string text() const { return join(fields_, ", "); }

 private:
  std::string_view equals_;
  std::vector<std::string> fields_;
};

}  // namespace

std::string describe_attr(const perfdata::Attr& attr, std::string_view equals) {
  FieldList list(equals);
  list.decimal("type", attr.type);
  list.decimal("size", attr.size);
  list.hex("config", attr.config);
  list.decimal("{ sample_period, sample_freq }", attr.period_or_frequency);
  // perf lists four of the sample's fields out of the order of their bits.
  list.bits("sample_type", attr.sample_type, kSampleFields,
            {0x3fff, 0x70000, 0x8000, 0x4000, ~0x7ffffUL});
  list.bits("read_format", attr.read_format, kReadFormats);
  list.flags(attr.flags);
  list.decimal("{ wakeup_events, wakeup_watermark }", attr.wakeup);
  list.decimal("bp_type", attr.breakpoint_type);
  list.hex("{ bp_addr, config1 }", attr.config1);
  list.hex("{ bp_len, config2 }", attr.config2);
  list.bits("branch_sample_type", attr.branch_sample_type, kBranchKinds);
  list.hex("sample_regs_user", attr.sample_regs_user);
  list.decimal("sample_stack_user", attr.sample_stack_user);
  list.decimal("clockid", attr.clock_id);
  list.hex("sample_regs_intr", attr.sample_regs_intr);
  list.decimal("aux_watermark", attr.aux_watermark);
  list.decimal("sample_max_stack", attr.sample_max_stack);
  list.decimal("aux_sample_size", attr.aux_sample_size);
  list.decimal("sig_data", attr.sig_data);
  return list.text();
}

std::string describe_group(const perfdata::Metadata& metadata, size_t leader) {
  const perfdata::Event& first = metadata.events[leader];
  const auto names = std::span(metadata.events).subspan(leader, first.group_size) |
                     std::views::transform(&perfdata::Event::name);
  return printable(fmt::format("{}{{{}}}", first.group_name, join(names, ",")));
}

}  // namespace kvmprof::output
