#include "kvmprof/kvm/stats/vcpu_times.h"

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

#include "discover/vcpu_threads.h"

namespace kvmprof::kvm {
namespace {

// More than this is a drift of the ticks, which would hide the host's time for long if it were
// kept.
constexpr uint64_t kMostGuestTimeAhead = 100'000'000;

uint64_t excess_of(uint64_t value, uint64_t other) { return value - std::min(value, other); }

}  // namespace

std::optional<VcpuClocks> read_vcpu_clocks(int pid, int tid, const VmFolders& folders) {
  const std::string thread = fmt::format("{}/{}/task/{}/", folders.proc, pid, tid);
  const std::optional<std::string> stat_text = try_read_file(thread + "stat");
  const std::string schedstat = read_line(thread + "schedstat");
  std::string_view words = schedstat;
  const std::optional<uint64_t> ran = parse_integer(take_word(words));
  const std::optional<uint64_t> waited = parse_integer(take_word(words));
  // With the scheduler's accounts switched off, old kernels show zeros.
  if (!stat_text || !ran || !waited || *ran == 0) return std::nullopt;
  const ProcessStat stat = parse_process_stat(*stat_text);
  return VcpuClocks{.began = nanoseconds_of_ticks(stat.start_ticks),
                    .ran = *ran,
                    .guest = nanoseconds_of_ticks(stat.guest_ticks),
                    .waited = *waited};
}

VcpuTimeSplit& VcpuTimeSplit::operator+=(const VcpuTimeSplit& other) {
  guest += other.guest;
  host += other.host;
  halted += other.halted;
  steal += other.steal;
  return *this;
}

void VcpuTimeAccount::advance(const VcpuClocks& clocks, uint64_t now) {
  const uint64_t ran = excess_of(clocks.ran, times_.guest + times_.host);
  const uint64_t sampled = guest_ahead_ + excess_of(clocks.guest, guest_clock_);
  const uint64_t guest = std::min(sampled, ran);
  guest_clock_ = clocks.guest;
  guest_ahead_ = std::min(sampled - guest, kMostGuestTimeAhead);
  times_.guest += guest;
  times_.host += ran - guest;
  times_.steal = std::max(times_.steal, clocks.waited);
  // A wait that still goes on passes for sleep, and later sleep makes up for that.
  times_.halted =
      std::max(times_.halted, excess_of(now, clocks.began + clocks.ran + clocks.waited));
}

}  // namespace kvmprof::kvm
