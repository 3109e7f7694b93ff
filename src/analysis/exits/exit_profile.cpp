#include "kvmprof/analysis/exits/exit_profile.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

constexpr std::array kAccessKinds = {KvmEventKind::Mmio, KvmEventKind::Port, KvmEventKind::Msr};

bool has_switches(const perfdata::Event& event) {
  return event.attr.has(perfdata::AttrFlag::ContextSwitch);
}

// Leaves only whose exit it is.
void clear(GuestExit& exit) { exit = {.vm = exit.vm, .vcpu = exit.vcpu}; }

}  // namespace

resolve::Resolved ExitSettings::resolved() const {
  return std::ranges::count(keys, ExitKey::Symbol) > 0 ? resolve::Resolved::Exits
                                                       : resolve::Resolved::None;
}

ExitProfile::ExitProfile(ExitSettings settings, resolve::SymbolStore& store,
                         std::vector<LossGap> foreknown)
    : settings_(std::move(settings)),
      store_(&store),
      decoder_(store.metadata()),
      filter_(std::in_place, settings_.filter, store),
      spans_(settings_.filter.times.spans_in(store.metadata())),
      gaps_(std::move(foreknown)),
      table_(std::in_place, settings_.keys, store),
      knows_waiting_(decoder_.has(KvmEventKind::Wakeup) &&
                     std::ranges::any_of(store.metadata().events, has_switches)) {
  if (spans_.empty()) spans_.push_back({0, UINT64_MAX});
  require(KvmEventKind::Exit);
  require(KvmEventKind::Entry);
  for (const KvmEventKind kind : kAccessKinds) {
    if (kind != settings_.timed && !table_->has(key_for(kind))) continue;
    require(kind);
    needs_access_ |= kind == settings_.timed || !table_->has(ExitKey::Reason);
  }
}

void ExitProfile::require(KvmEventKind kind) const {
  if (decoder_.has(kind)) return;
  fail("the recording does not hold every {} of an x86 host; make one with 'kvmprof exits record'",
       kKvmTracepoints[index_of(kind)]);
}

void ExitProfile::on_sample(const resolve::ResolvedSample& sample) {
  const perfdata::Sample& id = sample.fields;
  gaps_.on_record(id);
  const std::optional<KvmEvent> event = decoder_.decode(sample.event, id);
  if (!event) return;
  // A wakeup comes from whoever causes it, and may be older than the other events' start.
  const bool wakes = event->kind == KvmEventKind::Wakeup;
  if (!wakes) now_ = std::max(now_, id.time);
  if (event->kind == KvmEventKind::Entry && !runners_.contains(id.tid)) {
    add_runner(id, event->id, {});
  }
  VcpuThread* const runner = find_runner(wakes ? event->id : id.tid);
  if (!runner) return;
  heed_gaps(*runner, id.time);
  if (!wakes) runner->cpu = id.cpu;

  switch (event->kind) {
    case KvmEventKind::Wakeup:
      return spend(*runner, runner->activity.wake(), id.time);
    case KvmEventKind::Entry:
      return on_entry(*runner, id.time);
    case KvmEventKind::Exit:
      return on_exit(*runner, *event->reason, sample);
    default:
      return on_access(*runner, event->access, id.time);
  }
}

void ExitProfile::on_sideband(const perfdata::Record& /*record*/, const perfdata::Sideband& decoded,
                              Name /*comm*/) {
  if (const auto* change = std::get_if<perfdata::SwitchRecord>(&decoded.what)) {
    on_switch(*change, decoded.id);
  } else if (const auto* lost = std::get_if<perfdata::LostRecord>(&decoded.what)) {
    gaps_.on_lost(*lost, decoded.id);
  } else if (const auto* task = std::get_if<perfdata::TaskRecord>(&decoded.what);
             task && !task->already_running) {
    if (VcpuThread* const runner = task->exit ? find_runner(task->tid) : nullptr) {
      heed_gaps(*runner, task->time);
      spend(*runner, runner->activity.state(), task->time);
    }
    runners_.erase(task->tid);
  }
}

void ExitProfile::on_extension(const perfdata::Extension& extension, uint64_t time) {
  if (const auto* full = std::get_if<perfdata::FullRing>(&extension)) {
    gaps_.on_announcement({full->cpu, time, full->until});
  } else if (const auto* described = std::get_if<perfdata::VmDescription>(&extension)) {
    // The pid may have passed to another VM with no record of the threads' exits.
    absl::erase_if(runners_, [&](const auto& thread) {
      const resolve::RecordedVm* const vm = thread.second.exit.vm;
      return vm->pid == described->pid && vm != &store_->vm_lives().run_by(vm->pid, thread.first);
    });
  } else if (const auto* beat = std::get_if<perfdata::Heartbeat>(&extension)) {
    now_ = std::max(now_, time);
    for (const auto& [pid, vcpu, tid] : beat->halted) {
      if (runners_.contains(tid)) continue;
      add_runner({.pid = pid, .tid = tid, .time = time}, vcpu, VcpuActivity::halted());
    }
  }
}

ExitProfile::VcpuThread* ExitProfile::find_runner(int32_t tid) {
  const auto found = runners_.find(tid);
  return found != runners_.end() && found->second.times ? &found->second : nullptr;
}

void ExitProfile::add_runner(const perfdata::SampleId& id, int32_t vcpu, VcpuActivity activity) {
  const resolve::RecordedVm& vm = store_->vm_lives().run_by(id.pid, id.tid);
  VcpuThread& runner = runners_[id.tid] = {
      .exit = {.vm = &vm, .vcpu = vcpu}, .activity = activity, .since = id.time};
  if (filter_->selects_task(id, {.comm = &vm.label, .vm = &vm}) &&
      settings_.vcpu.value_or(vcpu) == vcpu) {
    runner.times = &times_of(runner.exit);
  }
}

VcpuTimes& ExitProfile::times_of(const GuestExit& exit) {
  return times_.try_emplace({exit.vm->rank(), exit.vcpu}, VcpuTimes{exit.vm, exit.vcpu}).first->second;
}

void ExitProfile::on_entry(VcpuThread& runner, uint64_t time) {
  spend(runner, runner.activity.enter(), time);
  complete(runner, time);
  clear(runner.exit);
  runner.has_entered = true;
  // Only now: at the end of a recording, exits may go on for a moment after the last entry.
  dropped_ += std::exchange(runner.unanswered, 0);
}

void ExitProfile::on_exit(VcpuThread& runner, const ExitReason& reason,
                          const resolve::ResolvedSample& sample) {
  const uint64_t time = sample.fields.time;
  spend(runner, runner.activity.exit(reason.halts), time);
  if (counts(runner)) ++runner.unanswered;
  runner.exit.reason = &reason;
  runner.exit.frame = sample.frame;
  runner.exit.address = sample.fields.ip;
  runner.exit.access.reset();
  runner.start = time;
}

// perf times a read of memory from the exit to its value, and any other access up to the entry.
void ExitProfile::on_access(VcpuThread& runner, const GuestAccess& access, uint64_t time) {
  spend(runner, runner.activity.state(), time);
  if (settings_.timed == KvmEventKind::Exit) {
    if (table_->has(key_for(access.kind))) runner.exit.access = access;
  } else if (access.kind == settings_.timed) {
    if (access.kind == KvmEventKind::Mmio && !access.writes) {
      if (!runner.exit.access) runner.exit.access = access;
      complete(runner, time);
    } else {
      runner.exit.access = access;
      runner.start = time;
    }
  }
}

void ExitProfile::on_switch(const perfdata::SwitchRecord& change, const perfdata::SampleId& id) {
  gaps_.on_record(id);
  VcpuThread* const runner = knows_waiting_ ? find_runner(id.tid) : nullptr;
  if (!runner) return;
  heed_gaps(*runner, id.time);
  VcpuActivity& activity = runner->activity;
  spend(*runner, change.out ? activity.switch_out(change.preempted) : activity.switch_in(),
        id.time);
  runner->cpu = id.cpu;
}

// A thread that is not known to have stayed on its CPU may have lost records on any.
void ExitProfile::heed_gaps(VcpuThread& runner, uint64_t now) {
  const bool stayed = knows_waiting_ && runner.activity.is_running();
  if (!gaps_.interrupt(runner.since, now, stayed ? std::optional(runner.cpu) : std::nullopt))
    return;
  if (counts(runner)) ++dropped_;
  runner.start.reset();
  clear(runner.exit);
  runner.activity = {};
}

void ExitProfile::spend(VcpuThread& runner, VcpuPhase state, uint64_t now) const {
  for (const perfdata::TimeSpan span : spans_) {
    const uint64_t first = std::max(runner.since, span.first);
    const uint64_t last = std::min(now, span.last);
    if (first < last) runner.times->by_state[index_of(state)] += last - first;
  }
  runner.since = std::max(runner.since, now);
}

// Whether what is under way belongs in the table. perf knows a vCPU from its first entry on.
bool ExitProfile::counts(const VcpuThread& runner) const {
  return runner.start && runner.has_entered && (runner.exit.access || !needs_access_) &&
         (settings_.filter.times.text().empty() || filter_->in_scope({.time = *runner.start}));
}

void ExitProfile::complete(VcpuThread& runner, uint64_t end) {
  if (counts(runner) && end >= *runner.start) {
    table_->add(runner.exit, end - *runner.start);
    if (settings_.on_exit) settings_.on_exit(runner.exit, end, end - *runner.start);
  }
  runner.start.reset();
}

void ExitProfile::settle() {
  gaps_.on_end();
  for (auto& [tid, runner] : runners_) {
    if (!runner.times) continue;
    heed_gaps(runner, now_);
    spend(runner, runner.activity.state(), now_);
  }
}

void ExitProfile::start_over(resolve::SymbolStore& store) {
  times_.clear();
  dropped_ = 0;
  resolve::StoreImporter importer(*std::exchange(store_, &store), store);
  for (auto& [tid, runner] : runners_) {
    GuestExit& exit = runner.exit;
    exit.vm = importer.import(exit.vm);
    if (exit.reason && table_->has(ExitKey::Symbol)) exit.frame = importer.import(exit.frame);
    if (runner.times) runner.times = &times_of(exit);
  }
  filter_.emplace(settings_.filter, store);
  table_.emplace(settings_.keys, store);
}

std::vector<VcpuTimes> ExitProfile::vcpus() const {
  std::vector<VcpuTimes> vcpus;
  for (const auto& [key, times] : times_) {
    if (times.by_state != VcpuTimes().by_state) vcpus.push_back(times);
  }
  std::ranges::stable_sort(vcpus, {}, [](const VcpuTimes& times) { return times.vm->label; });
  return vcpus;
}

void ExitProfile::note_shortcomings(Diagnostics& diagnostics) const {
  if (dropped_ > 0) {
    diagnostics.add("left out {} ({:.1f}%) whose entry may have been lost; record with a larger -m",
                    count_of(dropped_, "exit"), percent(dropped_, dropped_ + table_->count()));
  }
  if (const uint64_t damaged = decoder_.damaged_samples(); damaged > 0) {
    diagnostics.add("skipped {} with damaged fields", count_of(damaged, "event"));
  }
  filter_->note_unknown_vms(diagnostics);
  table_->note_unnamed_exits(diagnostics);
}

}  // namespace kvmprof::analysis
