// The tracepoints that tell what a vCPU of an x86 host does.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::analysis {

enum class KvmEventKind : uint8_t { Entry, Exit, Mmio, Port, Msr, FastMmio, Wakeup, ToVmm, ToKvm };

// By kind. KVM_RUN loads the guest's FPU when it begins, and has no tracepoint of its own for that.
constexpr auto kKvmTracepoints = std::to_array<std::string_view>(
    {"kvm:kvm_entry", "kvm:kvm_exit", "kvm:kvm_mmio", "kvm:kvm_pio", "kvm:kvm_msr",
     "kvm:kvm_fast_mmio", "sched:sched_wakeup", "kvm:kvm_userspace_exit", "kvm:kvm_fpu"});

struct ExitReason {
  std::string name;  // printable; the number when the format has no name for it
  uint64_t code = 0;
  bool halts = false;
  bool has_fast_path = false;  // on which Linux 5.10 enters the guest again without a kvm_entry
  bool lacks_page = false;     // which may also be that of a device
};

// What a guest read or wrote.
struct GuestAccess {
  KvmEventKind kind = KvmEventKind::Mmio;
  bool writes = false;
  uint64_t address = 0;  // or the number of a port or MSR

  auto operator<=>(const GuestAccess&) const = default;
};

struct KvmEvent {
  KvmEventKind kind = KvmEventKind::Entry;
  int32_t id = 0;  // an entry's vCPU, the thread that is woken, or KVM_RUN's error
  const ExitReason* reason = nullptr;  // lasts as long as the decoder
  GuestAccess access;
};

class KvmEventDecoder {
 public:
  explicit KvmEventDecoder(const perfdata::Metadata& metadata);

  bool has(KvmEventKind kind) const;
  // Nothing for a sample of another event, and for a damaged one.
  std::optional<KvmEvent> decode(size_t event, const perfdata::Sample& sample);
  uint64_t damaged_samples() const { return damaged_; }

 private:
  struct Layout {
    KvmEventKind kind;
    perfdata::TracepointField subject;
    perfdata::TracepointField detail;
  };

  std::optional<Layout> layout_of(const perfdata::Attr& attr) const;
  const ExitReason& reason(uint64_t code, uint64_t isa, size_t event,
                           const perfdata::Sample& sample);

  const perfdata::Metadata& metadata_;
  perfdata::TracepointFormats formats_;
  std::vector<std::optional<Layout>> layouts_;                   // by event
  std::map<std::pair<uint64_t, uint64_t>, ExitReason> reasons_;  // by code and instruction set
  uint64_t damaged_ = 0;
};

}  // namespace kvmprof::analysis
