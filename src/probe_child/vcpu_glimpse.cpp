#include "vcpu_glimpse.h"

#include <algorithm>
#include <thread>

#include "kvmprof/base/os/process_status.h"
#include "kvmprof/events/open/perf_event_open.h"
#include "kvmprof/events/rings/ring.h"
#include "kvmprof/kvm/ptrace/vcpu_tracer.h"
#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::probe::child {

VcpuGlimpse VcpuGlimpse::take(int vmm) {
  constexpr size_t kEnoughSamples = 8;
  constexpr int kMostWaits = 20;
  constexpr std::chrono::milliseconds kWait{10};
  const perfdata::Attr attr{.type = PERF_TYPE_SOFTWARE,
                            .config = PERF_COUNT_SW_CPU_CLOCK,
                            .period_or_frequency = 1'000'000,
                            .sample_type = PERF_SAMPLE_IP};
  std::vector<events::Ring> rings;
  for (const int tid : threads_of(vmm)) {
    UniqueFd event =
        kvm::is_running_a_vcpu(vmm, tid) ? events::open_perf_event(attr, {.tid = tid}) : UniqueFd();
    if (!event) continue;
    if (auto ring = events::Ring::of_event(std::move(event), events::page_size()))
      rings.push_back(std::move(*ring));
  }

  VcpuGlimpse glimpse;
  for (int waits = 0; !rings.empty() && glimpse.ips.size() < kEnoughSamples && waits < kMostWaits;
       ++waits) {
    std::this_thread::sleep_for(kWait);
    ByteBuffer records;
    for (events::Ring& ring : rings) {
      ring.mark();
      ring.take_marked(records);
    }
    for (ByteReader reader(records); const auto record = perfdata::take_record(reader);) {
      perfdata::Sample sample;
      if (record->type == perfdata::RecordType::Sample &&
          decode_sample(*record, attr, std::endian::native, sample) && is_guest(sample.mode)) {
        glimpse.ips.emplace_back(sample.ip);
      }
    }
  }
  return glimpse;
}

bool VcpuGlimpse::shows_registers() const {
  constexpr uint64_t kResetVector = 0xfff0;
  return std::ranges::any_of(
      ips, [](GuestVirtual ip) { return ip.value != 0 && ip.value % (1 << 16) != kResetVector; });
}

}  // namespace kvmprof::probe::child
