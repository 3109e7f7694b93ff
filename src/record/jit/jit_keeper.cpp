#include "jit/jit_keeper.h"

#include <cerrno>
#include <csignal>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/base/os/process_status.h"

namespace kvmprof::record {

const std::optional<ClockBridge>& JitKeeper::clock() {
  constexpr uint64_t kLifeNs = 1'000'000'000;
  if (const uint64_t now = clock_time(CLOCK_MONOTONIC); now >= clock_expiry_) {
    if (const auto measured = ClockBridge::measure(attr_)) clock_ = measured;
    clock_expiry_ = now + kLifeNs;
  }
  return clock_;
}

JitKeeper::Process JitKeeper::describe(int32_t pid, int32_t parent, uint64_t time) {
  perfdata::JitNames subject{.pid = pid, .parent = parent, .time = time};
  const std::optional<ClockBridge>& bridge = clock();
  if (bridge) subject.wall_lead = bridge->wall - bridge->recording;
  const auto start = starts_.find(pid);
  subject.started = bridge && start != starts_.end() && start->second != 0
                        ? bridge->to_wall(start->second)
                        : symbols::process_start(pid).value_or(0);
  return {{std::move(subject), diagnostics_}};
}

void JitKeeper::on_map(const perfdata::MmapRecord& map, uint64_t time) {
  if (map.mode != perfdata::CpuMode::User) return;
  const bool is_marker = symbols::is_jit_dump_path(map.path);
  const bool is_code = map.executable && (symbols::is_anonymous(map.path) ||
                                          symbols::may_be_code_memory(map.path, map.flags));
  if (!is_marker && !is_code) return;
  auto found = processes_.find(map.pid);
  if (found == processes_.end())
    found = processes_.emplace(map.pid, describe(map.pid, 0, time)).first;
  Process& process = found->second;
  if (is_marker) process.runtime.open_dump(map);
  if (!std::exchange(process.has_code, true)) process.runtime.open_map(map.tid);
}

void JitKeeper::on_process(const ProcessChange& change) {
  const auto found = processes_.find(change.pid);
  if (change.kind == ProcessChange::Kind::MainThreadExit) {
    starts_.erase(change.pid);
    if (found != processes_.end()) found->second.is_ending = true;
    return;
  }
  starts_[change.pid] = change.time;
  const bool inherits =
      change.kind == ProcessChange::Kind::Start && processes_.contains(change.parent);
  if (found == processes_.end() && !inherits) return;
  Process next = describe(change.pid, inherits ? change.parent : 0, change.time);
  bool is_followed = inherits;
  if (found != processes_.end()) {
    Process& earlier = found->second;
    is_followed |= earlier.has_code;
    if (const auto& bridge = clock())
      earlier.runtime.hand_map_to(next.runtime, bridge->to_wall(change.time));
    // Its last samples are still to come.
    earlier.is_sampled |= earlier.has_code;
    read(earlier, true);
    processes_.erase(found);
  }
  if (is_followed) processes_.emplace(change.pid, std::move(next));
}

bool JitKeeper::on_sample(size_t /*event*/, const perfdata::Sample& sample) {
  mark_sampled(sample.pid);
  return true;
}

// A child runs code that its ancestors have named.
void JitKeeper::mark_sampled(int32_t pid) {
  for (auto found = processes_.find(pid);
       found != processes_.end() && !std::exchange(found->second.is_due, true);
       found = processes_.find(found->second.runtime.parent())) {
    found->second.is_sampled = true;
  }
}

void JitKeeper::on_collected() {
  for (auto& [pid, process] : processes_) {
    if (std::exchange(process.is_due, false)) read(process, false);
  }
}

void JitKeeper::on_moment(Moment moment) {
  if (moment != Moment::Flush) return;
  notice_lost_exits();
  absl::flat_hash_set<int32_t> ended;
  for (const auto& [pid, process] : processes_) {
    // Other threads may outlive the main one.
    if (process.is_ending && threads_of(pid).size() <= 1) ended.insert(pid);
  }
  // A daemon's samples come after the end of the ancestors that named its code.
  for (const auto& [pid, process] : processes_) {
    if (ended.contains(process.runtime.parent())) mark_sampled(process.runtime.parent());
  }
  for (auto& [pid, process] : processes_) read(process, ended.contains(pid));
  for (const int32_t pid : ended) processes_.erase(pid);
}

// The records of a process that is gone may still be in a ring, so it ends a look later.
void JitKeeper::notice_lost_exits() {
  constexpr uint64_t kIntervalNs = 5'000'000'000;
  const uint64_t now = clock_time(CLOCK_MONOTONIC);
  if (now < next_look_for_exits_) return;
  next_look_for_exits_ = now + kIntervalNs;
  const auto is_gone = [](int32_t pid) { return kill(pid, 0) != 0 && errno == ESRCH; };
  for (const int32_t pid : std::exchange(gone_, {})) {
    if (is_gone(pid)) on_process({.kind = ProcessChange::Kind::MainThreadExit, .pid = pid});
  }
  for (const auto& [pid, start] : starts_) {
    if (is_gone(pid)) gone_.insert(pid);
  }
  for (const auto& [pid, process] : processes_) {
    if (is_gone(pid)) gone_.insert(pid);
  }
}

void JitKeeper::finish() {
  for (auto& [pid, process] : processes_) read(process, true);
  processes_.clear();
}

void JitKeeper::read(Process& process, bool is_final) {
  if (!process.is_sampled) return;
  process.runtime.read(clock(), is_final,
                       [&](const perfdata::JitNames& names) { sink_.write_extension(names); });
}

}  // namespace kvmprof::record
