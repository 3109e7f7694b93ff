#include "kvmprof/analysis/exits/exit_profile.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

constexpr std::array kAccessKinds = {KvmEventKind::Mmio, KvmEventKind::Port, KvmEventKind::Msr};
// So many exits between two samples mean that sampling has stopped.
constexpr size_t kMostUnclaimedExits = 1 << 16;

bool has_switches(const perfdata::Event& event) {
  return event.attr.has(perfdata::AttrFlag::ContextSwitch);
}

// Keeps only the VM and the vCPU.
void clear(GuestExit& exit) { exit = {.vm = exit.vm, .vcpu = exit.vcpu}; }

Taker taker_of(const perfdata::CpuTaken& taken, const resolve::RecordedVm& victim) {
  using enum perfdata::CpuTaken::By;
  switch (taken.by) {
    case Vm:
      if (taken.pid == victim.pid) return {TakerKind::OwnThreads};
      return {TakerKind::Vm, taken.name.empty() ? std::to_string(taken.pid) : printable(taken.name),
              taken.pid};
    case Process:
      return {TakerKind::Process, printable(taken.name), taken.pid};
    case KernelThread:
      return {TakerKind::KernelThread, printable(taken.name), taken.pid};
    case Idle:
      return {TakerKind::Idle};
    case Kvmprof:
      return {TakerKind::Kvmprof};
    default:
      return {};
  }
}

bool is_same_turn(const perfdata::GuestTask& first, const perfdata::GuestTask& second) {
  return first.tid == second.tid && first.turn == second.turn && first.comm == second.comm;
}

}  // namespace

std::vector<ExitColumn> columns_of(const ExitSettings& settings) {
  std::vector<ExitColumn> columns;
  for (size_t labels = 0; const ExitKey key : settings.keys) {
    ExitColumn& column = columns.emplace_back(ExitColumn{key});
    if (key == ExitKey::OneLabel) column.label_key = settings.label_keys[labels++];
  }
  return columns;
}

ExitProfile::ExitProfile(ExitSettings settings, resolve::SymbolStore& store,
                         std::vector<LossGap> foreknown)
    : settings_(std::move(settings)),
      store_(&store),
      decoder_(store.metadata()),
      filter_(std::in_place, settings_.filter, store),
      spans_(settings_.filter.times.spans_in(store.metadata())),
      gaps_(std::move(foreknown)),
      table_(std::in_place, settings_.keys, settings_.label_keys, store),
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
  needs_access_ |= table_->has(ExitKey::Device) && !table_->has(ExitKey::Reason);
  if (settings_.excludes_steal && !knows_waiting_) {
    fail("the recording lacks the events that tell steal; make one with 'kvmprof exits record'");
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
    case KvmEventKind::ToVmm:
      spend(*thread, thread->activity.state(), id.time);
      return thread->clock.on_return_to_vmm(event->id != 0);
    case KvmEventKind::ToKvm:
      spend(*thread, thread->activity.state(), id.time);
      return thread->clock.on_return_to_kvm();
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
      add_unclaimed(*thread, nullptr);
    }
    threads_.erase(task->tid);
  }
}

void ExitProfile::on_extension(const perfdata::Extension& extension, uint64_t time) {
  // The pid may have passed to another VM with no record of the threads' exits.
  const auto on_description = [&](const perfdata::VmDescription& described) {
    absl::erase_if(threads_, [&](auto& entry) {
      const resolve::RecordedVm* const vm = entry.second.exit.vm;
      const bool has_ended =
          vm->pid == described.pid && vm != &store_->vm_lives().run_by(vm->pid, entry.first);
      if (has_ended) add_unclaimed(entry.second, nullptr);
      return has_ended;
    });
  };
  std::visit(Overloaded{on_description,
                        [&](const perfdata::FullRing& full) {
                          gaps_.on_announcement({full.cpu, time, full.until});
                        },
                        [&](const perfdata::Heartbeat& beat) { on_heartbeat(beat, time); },
                        [&](const perfdata::CpuTaken& taken) { on_taken(taken, time); },
                        [&](const perfdata::VcpuHeld& hold) { on_hold(hold, time); },
                        [&](const perfdata::VmCounters& counters) { on_counters(counters, time); },
                        [&](const perfdata::GuestTask& task) { on_task(task); },
                        [&](const perfdata::GuestResources& resources) {
                          devices_.learn(store_->vm_lives().present(resources.machine), resources);
                        },
                        [](const auto&) {}},
             extension);
}

void ExitProfile::on_heartbeat(const perfdata::Heartbeat& beat, uint64_t time) {
  now_ = std::max(now_, time);
  first_heartbeat_ = std::min(first_heartbeat_, time);
  for (const auto& [pid, vcpu, tid] : beat.halted) {
    if (threads_.contains(tid)) continue;
    add_thread({.pid = pid, .tid = tid, .time = time}, vcpu, VcpuActivity::halted());
  }
}

void ExitProfile::on_taken(const perfdata::CpuTaken& taken, uint64_t time) {
  knows_takers_ = true;
  VcpuThread* const thread = find_thread(taken.vcpu_tid);
  if (!thread) return;
  wait_until(*thread, time);
  thread->wait.cpu = taken.cpu;
  thread->wait.taker = taker_of(taken, *thread->exit.vm);
}

void ExitProfile::on_hold(const perfdata::VcpuHeld& hold, uint64_t time) {
  VcpuThread* const thread = find_thread(hold.vcpu_tid);
  if (!thread) return;
  heed_gaps(*thread, time);
  spend(*thread, thread->activity.state(), time);
  thread->clock.on_hold();
}

void ExitProfile::on_counters(const perfdata::VmCounters& counters, uint64_t time) {
  knows_takers_ = true;
  StealAccount& account = account_of(store_->vm_lives().present(counters.machine));
  if (account.has_quota()) {
    for (auto& [tid, thread] : threads_) {
      if (thread.account == &account) wait_until(thread, time);
    }
  }
  account.add(counters, time);
}

void ExitProfile::on_task(const perfdata::GuestTask& task) {
  if (task.state != 0) return;  // it waits, on no vCPU
  has_tasks_ = true;
  VcpuThread* const thread = table_->has(ExitKey::Comm) ? find_thread(task.vcpu_tid) : nullptr;
  if (!thread) return;
  const Name comm = store_->comm_history().intern(printable(task.comm));
  add_unclaimed(*thread, thread->task && is_same_turn(*thread->task, task) ? comm : nullptr);
  thread->task = task.turn != 0 ? std::optional(task) : std::nullopt;
  // The guest stands still during an exit.
  if (thread->exit.reason) thread->exit.comm = comm;
}

void ExitProfile::add_unclaimed(VcpuThread& thread, Name comm) {
  for (auto& [exit, time] : thread.unclaimed) {
    exit.comm = comm;
    table_->add(exit, time);
  }
  thread.unclaimed.clear();
}

// Does nothing unless the thread waits.
void ExitProfile::wait_until(VcpuThread& thread, uint64_t time) {
  heed_gaps(thread, time);
  if (thread.activity.state() == VcpuPhase::Waiting) spend(thread, VcpuPhase::Waiting, time);
}

ExitProfile::VcpuThread* ExitProfile::find_thread(int32_t tid) {
  const auto found = threads_.find(tid);
  return found != threads_.end() && found->second.times ? &found->second : nullptr;
}

void ExitProfile::add_thread(const perfdata::SampleId& id, int32_t vcpu, VcpuActivity activity) {
  const resolve::RecordedVm& vm = store_->vm_lives().run_by(id.pid, id.tid);
  VcpuThread& thread = threads_[id.tid] = {.exit = {.vm = &vm, .vcpu = vcpu},
                                           .activity = activity,
                                           .since = id.time,
                                           .wait = {.tid = id.tid}};
  if (filter_->selects_task(id, {.comm = &vm.label, .vm = &vm}) &&
      settings_.vcpu.value_or(vcpu) == vcpu) {
    thread.times = &times_of(thread.exit);
    thread.account = &account_of(vm);
  }
}

VcpuTimes& ExitProfile::times_of(const GuestExit& exit) {
  return times_.try_emplace({exit.vm->rank(), exit.vcpu}, VcpuTimes{exit.vm, exit.vcpu})
      .first->second;
}

StealAccount& ExitProfile::account_of(const resolve::RecordedVm& vm) {
  return accounts_.try_emplace(vm.rank(), spans_).first->second;
}

void ExitProfile::on_entry(VcpuThread& thread, uint64_t time) {
  spend(thread, thread.activity.enter(), time);
  complete(thread, time);
  clear(thread.exit);
  thread.has_entered = true;
  thread.clock.on_return_to_kvm();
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
  thread.exit.comm = nullptr;
  thread.start = time;
  thread.clock = {};
}

// perf times a read of memory from the exit to its value, and any other access up to the entry.
void ExitProfile::on_access(VcpuThread& thread, const GuestAccess& access, uint64_t time) {
  spend(thread, thread.activity.state(), time);
  if (settings_.timed == KvmEventKind::Exit) {
    if (table_->has(key_for(access.kind)) || table_->has(ExitKey::Device))
      thread.exit.access = access;
  } else if (access.kind == settings_.timed) {
    if (access.kind == KvmEventKind::Mmio && !access.writes) {
      if (!thread.exit.access) thread.exit.access = access;
      complete(thread, time);
    } else {
      thread.exit.access = access;
      thread.start = time;
      thread.clock.restart();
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
  if (change.out) return thread->clock.on_switch_out(change.preempted);
  thread->clock.on_switch_in();
  thread->wait.taker = {};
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
  thread.clock = {};
  thread.wait.taker = {};
}

void ExitProfile::spend(VcpuThread& thread, VcpuPhase state, uint64_t now) const {
  if (now <= thread.since) return;
  const uint64_t since = std::exchange(thread.since, now);
  state = thread.clock.spend(state, now - since);
  for (const perfdata::TimeSpan span : spans_) {
    const uint64_t first = std::max(since, span.first);
    const uint64_t last = std::min(now, span.last);
    if (first >= last) continue;
    thread.times->by_state[index_of(state)] += last - first;
    if (state == VcpuPhase::Halted && thread.clock.is_kept_by_vmm()) {
      thread.times->halted_in_vmm += last - first;
    }
  }
  if (state != VcpuPhase::Waiting || !knows_takers_) return;
  thread.wait.from = since;
  thread.wait.until = now;
  thread.account->add(thread.wait);
}

// Whether what is under way belongs in the table. perf knows a vCPU from its first entry on.
bool ExitProfile::counts(const VcpuThread& thread) const {
  return thread.start && thread.has_entered && (thread.exit.access || !needs_access_) &&
         (settings_.filter.times.text().empty() || filter_->in_scope({.time = *thread.start}));
}

void ExitProfile::complete(VcpuThread& thread, uint64_t end) {
  if (counts(thread) && end >= *thread.start) {
    GuestExit& exit = thread.exit;
    const ExitTime time = thread.clock.read(end - *thread.start, !settings_.excludes_steal);
    if (table_->has(ExitKey::Device)) {
      exit.device = exit.access ? devices_.of(*exit.vm, *exit.access) : nullptr;
    }
    if (exit.comm || !thread.task) {
      table_->add(exit, time);
    } else {
      if (thread.unclaimed.size() == kMostUnclaimedExits) add_unclaimed(thread, nullptr);
      thread.unclaimed.emplace_back(exit, time);
    }
    if (settings_.on_exit) settings_.on_exit(exit, end, time.whole);
  }
  thread.start.reset();
}

void ExitProfile::settle() {
  gaps_.on_end();
  for (auto& [tid, thread] : threads_) {
    if (!thread.times) continue;
    heed_gaps(thread, now_);
    spend(thread, thread.activity.state(), now_);
    add_unclaimed(thread, nullptr);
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
    if (exit.comm) exit.comm = importer.import_comm(exit.comm);
    if (thread.times) thread.times = &times_of(exit);
  }
  std::erase_if(accounts_, [&](const auto& entry) { return !store.vm_lives().holds(entry.first); });
  for (auto& [vm, account] : accounts_) account.start_over();
  devices_.start_over(store.vm_lives());
  filter_.emplace(settings_.filter, store);
  table_.emplace(settings_.keys, settings_.label_keys, store);
}

uint64_t ExitProfile::recorded_time() const {
  uint64_t time = 0;
  for (const perfdata::TimeSpan span : spans_) {
    const uint64_t last = std::min(now_, span.last);
    time += last - std::min(last, std::max(first_heartbeat_, span.first));
  }
  return time;
}

std::vector<VcpuTimes> ExitProfile::vcpus() const {
  std::vector<VcpuTimes> vcpus;
  for (const auto& [key, times] : times_) {
    if (times.by_state != VcpuTimes().by_state) vcpus.push_back(times);
  }
  std::ranges::stable_sort(vcpus, {}, [](const VcpuTimes& times) { return times.vm->label; });
  return vcpus;
}

ExitFigures ExitProfile::figures() const {
  return {.settings = settings_,
          .table = *table_,
          .vcpus = vcpus(),
          .steal = steal(),
          .left_out = dropped_ + unfinished_exits(),
          .knows_waiting = knows_waiting_,
          .knows_takers = knows_takers_,
          .knows_vmm_time = knows_vmm_time()};
}

uint64_t ExitProfile::unfinished_exits() const {
  return static_cast<uint64_t>(std::ranges::count_if(
      threads_, [this](const auto& entry) { return entry.second.times && counts(entry.second); }));
}

std::vector<VmSteal> ExitProfile::steal() const {
  std::vector<VmSteal> vms;
  for (const auto& [vm, vcpu, by_state, halted_in_vmm] : vcpus()) {
    if (vms.empty() || vms.back().vm != vm) {
      const StealAccount& account = accounts_.at(vm->rank());
      VmSteal& steal = vms.emplace_back(VmSteal{
          .vm = vm, .takers = account.takers(!settings_.is_live), .usage = account.usage()});
      for (const StolenTime& stolen : steal.takers) steal.stolen += stolen.time;
    }
    vms.back().vcpu_time += std::reduce(by_state.begin(), by_state.end());
  }
  return vms;
}

void ExitProfile::note_missing_names(Diagnostics& diagnostics) const {
  table_->note_unnamed_exits(diagnostics);
  devices_.note_missing_trees(diagnostics);
  if (!table_->has(ExitKey::Comm)) return;
  if (!has_tasks_) {
    diagnostics.count(kNoTasksForExits);
  } else if (const double share = percent(table_->without_comm(), table_->count()); share >= 1) {
    diagnostics.count(kExitsWithoutComm, share);
  }
}

void ExitProfile::note_omitted_exits(Diagnostics& diagnostics) const {
  if (dropped_ > 0)
    diagnostics.count(kExitsLeftOut, dropped_, percent(dropped_, dropped_ + table_->count()));
  if (const uint64_t damaged = decoder_.damaged_samples())
    diagnostics.count(kDamagedKvmEvents, damaged);
}

void ExitProfile::note_shortcomings(Diagnostics& diagnostics) const {
  note_omitted_exits(diagnostics);
  filter_->note_unknown_vms(diagnostics);
  note_missing_names(diagnostics);
}

}  // namespace kvmprof::analysis
