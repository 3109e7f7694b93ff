#include "kvmprof/analysis/x86/kvm_events.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/interner.h"

namespace kvmprof::analysis {
namespace {

// By kind: the fields for a Layout's subject and detail.
constexpr auto kFieldNames =
    std::to_array<std::pair<const char*, const char*>>({{"vcpu_id", "vcpu_id"},
                                                        {"exit_reason", "isa"},
                                                        {"gpa", "type"},
                                                        {"port", "rw"},
                                                        {"ecx", "write"},
                                                        {"gpa", "gpa"},
                                                        {"pid", "pid"},
                                                        {"errno", "errno"},
                                                        {"load", "load"}});

constexpr auto kHalts =
    std::to_array<std::string_view>({"HLT", "hlt", "idle-halt", "vmgexit_ap_hlt_loop"});

// Without nested paging, the guest's own faults cannot be told from these.
constexpr auto kPageFaults = std::to_array<std::string_view>({"EPT_VIOLATION", "npf"});

constexpr auto kFastPaths = std::to_array<std::string_view>({"MSR_WRITE", "PREEMPTION_TIMER"});

// Intel's reasons have flags, as for a bus lock or an enclave. Only that of a failed entry makes
// another reason.
constexpr uint64_t kIsaVmx = 1;
constexpr uint64_t kVmxReason = 0x8000'ffff;

// kvm_mmio's types. A read that the VMM must answer comes again with its value.
constexpr uint64_t kUnsatisfiedRead = 0;
constexpr uint64_t kMmioWrite = 2;

}  // namespace

KvmEventDecoder::KvmEventDecoder(const perfdata::Metadata& metadata)
    : metadata_(metadata), formats_(metadata.tracing_data) {
  for (const perfdata::Event& event : metadata.events) layouts_.push_back(layout_of(event.attr));
}

std::optional<KvmEventDecoder::Layout> KvmEventDecoder::layout_of(
    const perfdata::Attr& attr) const {
  const auto* const known = std::ranges::find(kKvmTracepoints, formats_.name(attr));
  // Only with every occurrence does an exit meet its own entry.
  const bool is_complete =
      !attr.has(perfdata::AttrFlag::Frequency) && attr.period_or_frequency == 1;
  if (known == kKvmTracepoints.end() || !is_complete || !attr.samples(PERF_SAMPLE_TIME)) {
    return std::nullopt;
  }
  const auto kind = static_cast<KvmEventKind>(known - kKvmTracepoints.begin());
  const auto subject = formats_.field(attr, kFieldNames[index_of(kind)].first);
  const auto detail = formats_.field(attr, kFieldNames[index_of(kind)].second);
  if (!subject || !detail || has(kind)) return std::nullopt;
  return Layout{kind, *subject, *detail};
}

bool KvmEventDecoder::has(KvmEventKind kind) const {
  return std::ranges::any_of(layouts_, [&](const std::optional<Layout>& layout) {
    return layout && layout->kind == kind;
  });
}

std::optional<KvmEvent> KvmEventDecoder::decode(size_t event, const perfdata::Sample& sample) {
  const std::optional<Layout>& layout = layouts_[event];
  if (!layout) return std::nullopt;
  const KvmEventKind kind = layout->kind;
  const std::optional<uint64_t> subject = layout->subject.read(sample.raw);
  const std::optional<uint64_t> detail = layout->detail.read(sample.raw);
  if (!subject || !detail) {
    ++damaged_;
    return std::nullopt;
  }
  switch (kind) {
    case KvmEventKind::Exit:
      return KvmEvent{.kind = kind,
                      .reason = &reason(*detail == kIsaVmx ? *subject & kVmxReason : *subject,
                                        *detail, event, sample)};
    case KvmEventKind::Mmio:
      if (*detail == kUnsatisfiedRead) return std::nullopt;
      return KvmEvent{.kind = kind, .access = {kind, *detail == kMmioWrite, *subject}};
    case KvmEventKind::FastMmio:  // a write without data, such as virtio's kick
      return KvmEvent{.kind = KvmEventKind::Mmio, .access = {KvmEventKind::Mmio, true, *subject}};
    case KvmEventKind::Port:
    case KvmEventKind::Msr:
      return KvmEvent{.kind = kind, .access = {kind, *detail != 0, *subject}};
    case KvmEventKind::ToKvm:
      return *subject != 0 ? std::optional(KvmEvent{.kind = kind}) : std::nullopt;
    default:
      return KvmEvent{.kind = kind, .id = static_cast<int32_t>(*subject)};
  }
}

const ExitReason& KvmEventDecoder::reason(uint64_t code, uint64_t isa, size_t event,
                                          const perfdata::Sample& sample) {
  const auto [found, added] = reasons_.try_emplace({code, isa});
  if (added) {
    std::string name =
        formats_.symbolic_name(metadata_.events[event].attr, sample, "reason ", " rip ");
    if (isa == kIsaVmx) name.resize(std::min(name.size(), name.find(" 0x")));
    if (name.empty()) name = fmt::format("{:#x}", code);
    const bool halts = std::ranges::count(kHalts, name) > 0;
    const bool has_fast_path = std::ranges::count(kFastPaths, name) > 0;
    const bool lacks_page = std::ranges::count(kPageFaults, name) > 0;
    found->second = {std::move(name), code, halts, has_fast_path, lacks_page};
  }
  return found->second;
}

}  // namespace kvmprof::analysis
