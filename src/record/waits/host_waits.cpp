#include "waits/host_waits.h"

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/kvm/discover/vm_helpers.h"

#include "waits/x86/user_registers.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kSecondNs = 1'000'000'000;
// From the time in a record until the kernel has put it into its ring.
constexpr uint64_t kPublishingNs = 5'000'000;
// Long waits are written in parts, a second apart or as much more as keeps them to this rate.
constexpr uint64_t kCutBytesPerSecond = 256 << 10;
// Searches of /proc after losses take no more than this part of the recorder's time.
constexpr uint64_t kTimePerSearchTime = 10;

uint64_t innermost_user_address(const perfdata::Sample& sample, const perfdata::Attr& attr) {
  for (ByteReader chain = sample.callchain; !chain.at_end();) {
    if (chain.u64() == PERF_CONTEXT_USER) return chain.u64();
  }
  return sampled_user_ip(sample, attr);
}

}  // namespace

HostWaits::HostWaits(Settings settings, RecordObserver& files)
    : settings_(std::move(settings)),
      files_(files),
      ledger_(std::bind_front(&HostWaits::write_span, this)) {}

uint64_t HostWaits::now() const { return clock_time(attr_.clock_id); }

bool HostWaits::admits(size_t event, const perfdata::Sample& sample, bool is_own) {
  if (is_own || event != settings_.index) return true;
  is_sampling_ = true;
  ++switches_;
  if (is_wanted(sample.pid, sample.tid))
    changes_.push_back({Change::Kind::Out, sample.time, sample.tid, 0, keep_stack(sample)});
  return false;
}

bool HostWaits::admits_sideband(const perfdata::Sideband& sideband) {
  using enum Change::Kind;
  const perfdata::SampleId& id = sideband.id;
  if (const auto* const change = std::get_if<perfdata::SwitchRecord>(&sideband.what)) {
    if (id.id != settings_.event.ids.front()) return true;
    if (!change->out && is_wanted(id.pid, id.tid)) changes_.push_back({In, id.time, id.tid});
    return false;
  }
  if (const auto* const task = std::get_if<perfdata::TaskRecord>(&sideband.what)) {
    wanted_processes_.erase(task->tid);
    changes_.push_back({task->exit ? Exit : Program, id.time, task->tid});
  } else if (const auto* const comm = std::get_if<perfdata::CommRecord>(&sideband.what)) {
    wanted_processes_.erase(comm->tid);
    if (comm->exec) changes_.push_back({Program, id.time, comm->tid});
  } else if (const auto* const lost = std::get_if<perfdata::LostRecord>(&sideband.what)) {
    // Exits may be among the lost, and their threads would seem to sleep for ever.
    if (!lost->only_samples) add_gap(id.time, id.time);
  }
  return true;
}

// A machine has hundreds of kernel threads with nothing to do, which perf leaves out too.
bool HostWaits::is_wanted(int32_t pid, int32_t tid) {
  if (tid <= 0) return false;  // the idle task, or one that has been reaped
  if (!settings_.has_whole_cpus || pid != tid) return true;
  const auto [known, is_new] = wanted_processes_.try_emplace(pid);
  if (is_new) known->second = !kvm::is_kernel_thread(pid) || kvm::is_vm_helper(pid);
  return known->second;
}

// Every switch happens in the scheduler, so as in perf a sample's own code is the program's.
ByteBuffer HostWaits::keep_stack(perfdata::Sample sample) {
  if (const uint64_t address = innermost_user_address(sample, attr_); address != 0) {
    sample.ip = address;
    sample.mode = perfdata::CpuMode::User;
  }
  sample.id = settings_.event.ids.front();
  files_.on_sample(settings_.index, sample);
  ByteBuffer encoded;
  perfdata::encode_sample(sample, attr_, encoded);
  return encoded;
}

void HostWaits::add_gap(uint64_t since, uint64_t until) {
  changes_.push_back({Change::Kind::Gap, since, 0, until});
  misses_sleepers_ = true;
  has_gaps_ = true;
}

void HostWaits::on_moment(Moment moment) {
  if (moment == Moment::SamplingEnds) end_ = now();
  if (moment == Moment::SamplingBegan) {
    is_sampling_ = misses_sleepers_ = true;
    is_paused_ = false;
  }
  if (is_sampling_ && !is_paused_ && misses_sleepers_ && end_ == UINT64_MAX &&
      now() >= next_search_)
    add_sleepers();
}

void HostWaits::add_sleepers() {
  misses_sleepers_ = false;
  const uint64_t since = now();
  for (const ThreadId& thread : settings_.list_recorded_threads()) {
    if (!is_wanted(thread.pid, thread.tid)) continue;
    sleepers_.read(thread.pid, thread.tid, [&](const perfdata::Sample& sample) {
      changes_.push_back({Change::Kind::Asleep, now(), sample.tid, since, keep_stack(sample)});
    });
  }
  next_search_ = since + std::min((now() - since) * kTimePerSearchTime, 10 * kSecondNs);
}

void HostWaits::pause(const std::function<void()>& switch_off) {
  const uint64_t since = now();
  switch_off();
  changes_.push_back({Change::Kind::Gap, since, 0, now()});
  is_paused_ = true;
  next_search_ = 0;
}

void HostWaits::cut() { changes_.push_back({Change::Kind::Cut, now() - kPublishingNs}); }

void HostWaits::finish() {
  std::erase_if(changes_, [&](const Change& change) { return change.time > end_; });
  changes_.push_back({Change::Kind::Cut, end_});
  complete_until_ = end_;
  next_cut_ = UINT64_MAX;
}

void HostWaits::drain(events::DrainedRecords& batch) {
  pass_began_ = std::min(now() - kPublishingNs, end_);
  std::ranges::stable_sort(changes_, {}, &Change::time);
  const auto later = std::ranges::upper_bound(changes_, complete_until_, {}, &Change::time);
  for (Change& change : std::span(changes_.begin(), later)) apply(change);
  changes_.erase(changes_.begin(), later);
  if (complete_until_ >= next_cut_) {
    const size_t before = samples_.size();
    ledger_.cut(complete_until_);
    const uint64_t pause = (samples_.size() - before) * kSecondNs / kCutBytesPerSecond;
    next_cut_ = complete_until_ + std::max(pause, kSecondNs);
  }
  settled_ = complete_until_;
  batch.samples = std::exchange(samples_, {});
}

void HostWaits::apply(Change& change) {
  switch (change.kind) {
    case Change::Kind::Out:
      return ledger_.switch_out(change.tid, change.time, std::move(change.stack));
    case Change::Kind::In:
      return ledger_.switch_in(change.tid, change.time);
    case Change::Kind::Asleep:
      return ledger_.find_asleep(change.tid, change.other_time, std::move(change.stack));
    case Change::Kind::Program:
      return ledger_.begin_program(change.tid, change.time);
    case Change::Kind::Exit:
      return ledger_.exit(change.tid, change.time);
    case Change::Kind::Cut:
      return ledger_.cut(change.time);
    case Change::Kind::Gap:
      return ledger_.lose_sight(change.time, change.other_time);
  }
}

void HostWaits::write_span(Bytes stack, uint64_t end, uint64_t length) {
  ByteReader reader(stack);
  const std::optional<perfdata::Record> record = perfdata::take_record(reader);
  perfdata::Sample sample;
  if (!record || !perfdata::decode_sample(*record, attr_, std::endian::native, sample)) return;
  sample.time = std::max(end, settled_);  // a reader may have passed an earlier time
  sample.period = length;
  perfdata::encode_sample(sample, attr_, samples_);
}

}  // namespace kvmprof::record
