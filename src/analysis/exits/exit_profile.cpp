#include "kvmprof/analysis/exits/exit_profile.h"

#include <algorithm>
#include <utility>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

constexpr std::array kAccessKinds = {KvmEventKind::Mmio, KvmEventKind::Port, KvmEventKind::Msr};

bool has_switches(const perfdata::Event& event) {
  return event.attr.has(perfdata::AttrFlag::ContextSwitch);
}

// Keeps only the VM and the vCPU.
void clear(GuestExit& exit) { exit = {.vm = exit.vm, .vcpu = exit.vcpu}; }

}  // namespace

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
  const auto require = [this](KvmEventKind kind) {
    if (decoder_.has(kind)) return;
    fail(
        "the recording does not hold every {} of an x86 host; make one with 'kvmprof exits record'",
        kKvmTracepoints[index_of(kind)]);
  };
  require(KvmEventKind::Exit);
  require(KvmEventKind::Entry);
  for (const KvmEventKind kind : kAccessKinds) {
    if (kind != settings_.timed && !table_->has(key_for(kind))) continue;
    require(kind);
    needs_access_ |= kind == settings_.timed || !table_->has(ExitKey::Reason);
  }
}

void ExitProfile::on_sample(const resolve::ResolvedSample& sample) {
  const perfdata::Sample& id = sample.fields;
  gaps_.on_record(id);
  const std::optional<KvmEvent> event = decoder_.decode(sample.event, id);
  if (!event) return;
  // A wakeup comes from whoever causes it, and may be older than the other events' start.
  const bool wakes = event->kind == KvmEventKind::Wakeup;
  if (!wakes) now_ = std::max(now_, id.time);
  if (event->kind == KvmEventKind::Entry && !threads_.contains(id.tid)) {
    add_thread(id, event->id, {});
  }
  VcpuThread* const thread = find_thread(wakes ? event->id : id.tid);
  if (!thread) return;
  heed_gaps(*thread, id.time);
  if (!wakes) thread->cpu = id.cpu;

  switch (event->kind) {
    case KvmEventKind::Wakeup:
      return spend(*thread, thread->activity.wake(), id.time);
    case KvmEventKind::Entry:
      return on_entry(*thread, id.time);
    case KvmEventKind::Exit:
      return on_exit(*thread, *event->reason, sample);
    default:
      return on_access(*thread, event->access, id.time);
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
    if (VcpuThread* const thread = task->exit ? find_thread(task->tid) : nullptr) {
      heed_gaps(*thread, task->time);
      spend(*thread, thread->activity.state(), task->time);
    }
    threads_.erase(task->tid);
  }
}

void ExitProfile::on_extension(const perfdata::Extension& extension, uint64_t time) {
  if (const auto* full = std::get_if<perfdata::FullRing>(&extension)) {
    gaps_.on_announcement({full->cpu, time, full->until});
  } else if (const auto* described = std::get_if<perfdata::VmDescription>(&extension)) {
    // The pid may have passed to another VM with no record of the threads' exits.
    absl::erase_if(threads_, [&](const auto& entry) {
      const resolve::RecordedVm* const vm = entry.second.exit.vm;
      return vm->pid == described->pid && vm != &store_->vm_lives().run_by(vm->pid, entry.first);
    });
  } else if (const auto* beat = std::get_if<perfdata::Heartbeat>(&extension)) {
    now_ = std::max(now_, time);
    for (const auto& [pid, vcpu, tid] : beat->halted) {
      if (threads_.contains(tid)) continue;
      add_thread({.pid = pid, .tid = tid, .time = time}, vcpu, VcpuActivity::halted());
    }
  }
}

ExitProfile::VcpuThread* ExitProfile::find_thread(int32_t tid) {
  const auto found = threads_.find(tid);
  return found != threads_.end() && found->second.times ? &found->second : nullptr;
}

void ExitProfile::add_thread(const perfdata::SampleId& id, int32_t vcpu, VcpuActivity activity) {
  const resolve::RecordedVm& vm = store_->vm_lives().run_by(id.pid, id.tid);
  VcpuThread& thread = threads_[id.tid] = {
      .exit = {.vm = &vm, .vcpu = vcpu}, .activity = activity, .since = id.time};
  if (filter_->selects_task(id, {.comm = &vm.label, .vm = &vm}) &&
      settings_.vcpu.value_or(vcpu) == vcpu) {
    thread.times = &times_of(thread.exit);
  }
}

VcpuTimes& ExitProfile::times_of(const GuestExit& exit) {
  return times_.try_emplace({exit.vm->rank(), exit.vcpu}, VcpuTimes{exit.vm, exit.vcpu})
      .first->second;
}

void ExitProfile::on_entry(VcpuThread& thread, uint64_t time) {
  spend(thread, thread.activity.enter(), time);
  complete(thread, time);
  clear(thread.exit);
  thread.has_entered = true;
  // Unanswered exits count as dropped only here: at the end of a recording, exits may go on for a
  // moment after the last entry.
  dropped_ += std::exchange(thread.unanswered, 0);
}

void ExitProfile::on_exit(VcpuThread& thread, const ExitReason& reason,
                          const resolve::ResolvedSample& sample) {
  const uint64_t time = sample.fields.time;
  // With no entry and no gap since the last exit, that one ended at about its last event.
  if (thread.exit.reason && thread.exit.reason->has_fast_path) on_entry(thread, thread.since);
  spend(thread, thread.activity.exit(reason.halts), time);
  if (counts(thread)) ++thread.unanswered;
  thread.exit.reason = &reason;
  thread.exit.frame = sample.frame;
  thread.exit.address = sample.fields.ip;
  thread.exit.access.reset();
  thread.start = time;
}

// perf times a read of memory from the exit to its value, and any other access up to the entry.
void ExitProfile::on_access(VcpuThread& thread, const GuestAccess& access, uint64_t time) {
  spend(thread, thread.activity.state(), time);
  if (settings_.timed == KvmEventKind::Exit) {
    if (table_->has(key_for(access.kind))) thread.exit.access = access;
  } else if (access.kind == settings_.timed) {
    if (access.kind == KvmEventKind::Mmio && !access.writes) {
      if (!thread.exit.access) thread.exit.access = access;
      complete(thread, time);
    } else {
      thread.exit.access = access;
      thread.start = time;
    }
  }
}

void ExitProfile::on_switch(const perfdata::SwitchRecord& change, const perfdata::SampleId& id) {
  gaps_.on_record(id);
  VcpuThread* const thread = knows_waiting_ ? find_thread(id.tid) : nullptr;
  if (!thread) return;
  heed_gaps(*thread, id.time);
  VcpuActivity& activity = thread->activity;
  spend(*thread, change.out ? activity.switch_out(change.preempted) : activity.switch_in(),
        id.time);
  thread->cpu = id.cpu;
}

// A thread that is not known to have stayed on its CPU may have lost records on any.
void ExitProfile::heed_gaps(VcpuThread& thread, uint64_t now) {
  const bool stayed = knows_waiting_ && thread.activity.is_running();
  if (!gaps_.interrupt(thread.since, now, stayed ? std::optional(thread.cpu) : std::nullopt))
    return;
  if (counts(thread)) ++dropped_;
  thread.start.reset();
  clear(thread.exit);
  thread.activity = {};
}

void ExitProfile::spend(VcpuThread& thread, VcpuPhase state, uint64_t now) const {
  for (const perfdata::TimeSpan span : spans_) {
    const uint64_t first = std::max(thread.since, span.first);
    const uint64_t last = std::min(now, span.last);
    if (first < last) thread.times->by_state[index_of(state)] += last - first;
  }
  thread.since = std::max(thread.since, now);
}

// Whether what is under way belongs in the table. perf knows a vCPU from its first entry on.
bool ExitProfile::counts(const VcpuThread& thread) const {
  return thread.start && thread.has_entered && (thread.exit.access || !needs_access_) &&
         (settings_.filter.times.text().empty() || filter_->in_scope({.time = *thread.start}));
}

void ExitProfile::complete(VcpuThread& thread, uint64_t end) {
  if (counts(thread) && end >= *thread.start) {
    table_->add(thread.exit, end - *thread.start);
    if (settings_.on_exit) settings_.on_exit(thread.exit, end, end - *thread.start);
  }
  thread.start.reset();
}

void ExitProfile::settle() {
  gaps_.on_end();
  for (auto& [tid, thread] : threads_) {
    if (!thread.times) continue;
    heed_gaps(thread, now_);
    spend(thread, thread.activity.state(), now_);
  }
}

void ExitProfile::start_over(resolve::SymbolStore& store) {
  times_.clear();
  dropped_ = 0;
  resolve::StoreImporter importer(*std::exchange(store_, &store), store);
  for (auto& [tid, thread] : threads_) {
    GuestExit& exit = thread.exit;
    exit.vm = importer.import(exit.vm);
    if (exit.reason && table_->has(ExitKey::Symbol)) exit.frame = importer.import(exit.frame);
    if (thread.times) thread.times = &times_of(exit);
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
  if (dropped_ > 0)
    diagnostics.count(kExitsLeftOut, dropped_, percent(dropped_, dropped_ + table_->count()));
  if (const uint64_t damaged = decoder_.damaged_samples())
    diagnostics.count(kDamagedKvmEvents, damaged);
  filter_->note_unknown_vms(diagnostics);
  table_->note_unnamed_exits(diagnostics);
}

}  // namespace kvmprof::analysis
