#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/base/bytes.h"

namespace kvmprof::perfdata {

// Bit numbers in Attr::flags.
enum class AttrFlag : uint8_t {
  Disabled = 0,
  Inherit = 1,
  Pinned = 2,
  Exclusive = 3,
  ExcludeUser = 4,
  ExcludeKernel = 5,
  ExcludeHypervisor = 6,
  ExcludeIdle = 7,
  Mmap = 8,
  Comm = 9,
  Frequency = 10,
  InheritStat = 11,
  EnableOnExec = 12,
  Task = 13,
  Watermark = 14,
  MmapData = 17,
  SampleIdAll = 18,
  ExcludeHost = 19,
  ExcludeGuest = 20,
  ExcludeCallchainKernel = 21,
  ExcludeCallchainUser = 22,
  Mmap2 = 23,
  CommExec = 24,
  UseClockId = 25,
  ContextSwitch = 26,
  Namespaces = 28,
  Ksymbol = 29,
  Cgroup = 32,
  TextPoke = 33,
  BuildId = 34,
  DeferCallchain = 38,
  DeferOutput = 39,
};

// The kernel's perf_event_attr as far as perf 6.1 knows it, which is all that kvmprof needs.
// The layout is spelled out, so that bit fields and the age of the system's headers do not matter.
struct Attr {
  uint32_t type = 0;
  uint32_t size = sizeof(Attr);
  uint64_t config = 0;
  uint64_t period_or_frequency = 0;
  uint64_t sample_type = 0;
  uint64_t read_format = 0;
  uint64_t flags = 0;
  uint32_t wakeup = 0;
  uint32_t breakpoint_type = 0;
  uint64_t config1 = 0;
  uint64_t config2 = 0;
  uint64_t branch_sample_type = 0;
  uint64_t sample_regs_user = 0;
  uint32_t sample_stack_user = 0;
  int32_t clock_id = 0;
  uint64_t sample_regs_intr = 0;
  uint32_t aux_watermark = 0;
  uint16_t sample_max_stack = 0;
  uint16_t reserved = 0;
  uint32_t aux_sample_size = 0;
  uint32_t aux_action = 0;
  uint64_t sig_data = 0;

  bool has(AttrFlag flag) const { return (flags >> static_cast<int>(flag) & 1) != 0; }
  void set(AttrFlag flag, bool on = true) { set_bits(static_cast<int>(flag), 1, on ? 1 : 0); }
  // Whether any of these PERF_SAMPLE_ bits is set.
  bool samples(uint64_t bits) const { return (sample_type & bits) != 0; }
  uint64_t precision() const { return flags >> kPrecisionShift & 3; }
  void set_precision(uint64_t level) { set_bits(kPrecisionShift, 3, level); }

 private:
  static constexpr int kPrecisionShift = 15;
  void set_bits(int shift, uint64_t mask, uint64_t value) {
    flags = (flags & ~(mask << shift)) | value << shift;
  }
};
static_assert(sizeof(Attr) == 128, "perf 6.1 refuses files with larger attrs");

// The size of the first perf_event_attr, which is also what a size of zero stands for.
constexpr uint32_t kSmallestAttr = 64;

// Takes an attr of any size. Fields that it is too short for are zero, and `size` stays the file's.
Attr decode_attr(ByteReader bytes);
void encode_attr(Attr attr, ByteWriter& out);

// What perf calls an event that its recording does not name, such as "cycles:ppH".
std::string name_from_attr(const Attr& attr);

}  // namespace kvmprof::perfdata
