#include "history/history_replay.h"

#include <algorithm>

#include "kvmprof/serve/serve_counters.h"

namespace kvmprof::serve {
namespace {

constexpr size_t kSamplesCopiedInAStep = 2048;
// The copy, the writer's tables and the body each take about what the history does.
constexpr uint64_t kAnswerBytesPerHistoryByte = 3;

uint64_t thinning_for(std::span<const SampleHistory::Stretch> stretches, uint64_t max_bytes) {
  uint64_t bytes = 0;
  for (const auto& [slice, owner, indices] : stretches)
    bytes += slice->bytes() * indices.size() / slice->sample_count;
  return 1 + (kAnswerBytesPerHistoryByte * bytes / max_bytes);
}

std::string series_key(const HeldTask& task) {
  return fmt::format("{}\n{}\n{}", name_of(task.side), task.comm ? *task.comm : "",
                     task.guest_cgroup ? *task.guest_cgroup : "");
}

}  // namespace

HistoryReplay::HistoryReplay(const perfdata::Metadata& metadata,
                             const resolve::NamingSettings& naming,
                             std::vector<SampleHistory::Stretch> stretches, const VmRoster& roster,
                             std::optional<size_t> event, uint64_t max_bytes)
    : names_(metadata, naming, resolve::Lines::Skip, workers_, diagnostics_),
      event_(event),
      thinning_(thinning_for(stretches, max_bytes)),
      stretches_(std::move(stretches)) {
  for (const SampleHistory::Stretch& stretch : stretches_) {
    if (stretch.owner != resolve::MachineId::Host && !vms_.contains(stretch.owner))
      add_owner(roster.vms().at(stretch.owner));
  }
}

void HistoryReplay::add_owner(const RosterVm& vm) {
  resolve::VmLives& lives = store().vm_lives();
  lives.apply({.pid = vm.pid, .name = vm.label(), .uuid = label_value(vm.uuid)}, 1);
  vms_[vm.id] = &lives.run_by(vm.pid, vm.pid);
}

bool HistoryReplay::copy_some() {
  for (size_t left = kSamplesCopiedInAStep; left > 0 && !stretches_.empty();) {
    auto& [slice, owner, indices] = stretches_.back();
    if (!importer_) importer_.emplace(slice->names.store(), names_);
    const std::vector<HeldSample>& samples = slice->by_owner.at(owner);
    for (; left > 0 && !indices.empty(); --left) copy(samples[indices.start++], *slice);
    if (!indices.empty()) break;
    if (stretches_.size() == 1 || stretches_.end()[-2].slice != slice) importer_.reset();
    stretches_.pop_back();
  }
  return !stretches_.empty();
}

// Every n-th sample would be no fair choice: CPUs take turns.
void HistoryReplay::copy(HeldSample sample, const HistorySlice& slice) {
  if (event_ && sample.event != *event_) return;
  if (hash_of(hash_of(++draws_)) % thinning_ != 0) return;
  const HeldTask task = slice.tasks[sample.task].imported_by(*importer_);
  sample.task = distinct_tasks_.intern(task);
  if (sample.task == tasks_.size()) tasks_.push_back({task});
  ++tasks_[sample.task].samples;
  sample.period *= thinning_;
  sample.frame = importer_->import(sample.frame);
  sample.stack = importer_->import(sample.stack);
  samples_.push_back(sample);
}

void HistoryReplay::limit_series(VmRoster& roster, uint64_t now, Diagnostics& diagnostics) {
  resolve::CommHistory& names = store().comm_history();
  std::vector<CopiedTask*> busiest_first;
  busiest_first.reserve(tasks_.size());
  for (CopiedTask& task : tasks_) busiest_first.push_back(&task);
  std::ranges::stable_sort(busiest_first, std::greater(), &CopiedTask::samples);
  for (CopiedTask* const copied : busiest_first) {
    HeldTask& task = copied->held;
    if (names.is_placeholder(task.comm)) task.comm = nullptr;
    if (!task.comm && !task.guest_cgroup) continue;
    for (Name* const name : {&task.comm, &task.guest_cgroup}) {
      if (*name) *name = names.intern(label_value(**name));
    }
    SeriesBudget& budget = roster.series_of(task.owner);
    if (budget.admits(series_key(task), copied->samples, now)) continue;
    task.comm = names.intern(kOtherSeries);
    task.guest_cgroup = task.side == resolve::Side::Guest ? task.comm : nullptr;
    diagnostics.count(kTooManySeries, resolve::machine_label(vm_of(task.owner)), budget.limit());
  }
}

void HistoryReplay::run(resolve::SampleSink& sink) {
  std::ranges::stable_sort(samples_, {}, &HeldSample::time);
  perfdata::Sample fields;
  for (const HeldSample& sample : samples_) {
    const HeldTask& held = tasks_[sample.task].held;
    const resolve::RecordedVm* const owner = vm_of(held.owner);
    fields.time = sample.time;
    fields.period = sample.period;
    fields.mode = store().stacks().frames[sample.frame].mode;
    const resolve::Task task{.comm = held.comm,
                             .vm = held.side == resolve::Side::Guest ? owner : nullptr,
                             .guest_cgroup = held.guest_cgroup,
                             .guest_state = held.guest_state,
                             .owner = owner,
                             .side = held.side};
    sink.on_sample({fields, sample.event, sample.period, task, sample.frame, sample.stack});
  }
}

const resolve::RecordedVm* HistoryReplay::vm_of(resolve::MachineId owner) const {
  return owner == resolve::MachineId::Host ? nullptr : vms_.at(owner);
}

}  // namespace kvmprof::serve
