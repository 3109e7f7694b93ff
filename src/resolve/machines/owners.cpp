#include "machines/owners.h"

#include "kvmprof/base/vm_name.h"

namespace kvmprof::resolve {
namespace {

// Each reads ahead, so names alone must not get to ask for that without end.
constexpr size_t kMostLooksAhead = 16;

}  // namespace

void Owners::apply(const perfdata::TaskRecord& task) {
  if (task.exit) return forget(task.tid);
  if (!is_from_perf()) return;
  forget(task.tid);
  if (task.parent_pid == kKthreaddPid && task.pid == task.tid) kernel_threads_.insert(task.pid);
  const auto mention = mentions_.find(task.tid);
  if (mention != mentions_.end() && !task.already_running) mention->second.last_fork = ++forks_;
}

void Owners::apply(const perfdata::CommRecord& comm) {
  if (comm.exec) forget(comm.pid);
  if (!is_from_perf()) return;
  suspects_vmm_ |= vcpu_index_in_name(comm.name) == 0;
  if (!kernel_threads_.contains(comm.tid)) return;
  forget_name(comm.tid);
  const std::optional<VmHelperName> name = parse_vm_helper_name(comm.name);
  if (!name) return;
  suspects_vmm_ = true;
  if (name->means == VmHelperName::Number::CutOff) return;
  named_helpers_[comm.tid] = {*name, forks_};
  Mention& mention = mentions_[name->number];
  ++mention.helpers;
  if (name->means == VmHelperName::Number::OwnVmmPid) ++mention.pits;
}

void Owners::apply(const perfdata::VmDescription& description) {
  for (const perfdata::VmDescription::Helper& helper : description.helpers)
    listed_helpers_[helper.pid] = description.pid;
}

void Owners::forget(int32_t pid) {
  listed_helpers_.erase(pid);
  if (kernel_threads_.erase(pid) > 0) forget_name(pid);
}

void Owners::forget_name(int32_t pid) {
  const auto helper = named_helpers_.extract(pid);
  if (!helper) return;
  const VmHelperName& name = helper.mapped().name;
  Mention& mention = mentions_[name.number];
  if (name.means == VmHelperName::Number::OwnVmmPid) --mention.pits;
  if (--mention.helpers == 0) mentions_.erase(name.number);
}

const RecordedVm* Owners::owner_of(const perfdata::Sample& sample,
                                   std::span<const perfdata::Record> upcoming, VmLives& lives) {
  if (suspects_vmm_ && foresees_) foresee_vmms(upcoming, lives);
  if (!lives.has_any_present()) return nullptr;
  const bool may_help = sample.mode == perfdata::CpuMode::Kernel && sample.pid == sample.tid;
  return lives.vm_of_vmm(may_help ? process_served_by(sample.pid) : sample.pid);
}

// Any other process serves itself.
int32_t Owners::process_served_by(int32_t pid) const {
  if (const auto listed = listed_helpers_.find(pid); listed != listed_helpers_.end())
    return listed->second;
  const auto named = named_helpers_.find(pid);
  if (named == named_helpers_.end()) return pid;
  const auto& [name, forks_before] = named->second;
  const Mention& mention = mentions_.at(name.number);
  if (mention.last_fork > forks_before) return pid;  // the number is another thread's by now
  // Two PITs with one number show that it is from a pid namespace, at least for one.
  if (name.means == VmHelperName::Number::OwnVmmPid) return mention.pits == 1 ? name.number : pid;
  return threads_.process_of(name.number).value_or(pid);
}

// A VMM works before its guest's first sample. A name is only the reason to look for that sample.
void Owners::foresee_vmms(std::span<const perfdata::Record> upcoming, VmLives& lives) {
  suspects_vmm_ = false;
  if (++looks_ahead_ > kMostLooksAhead) return;
  const perfdata::Metadata& metadata = source_.metadata();
  absl::flat_hash_set<int32_t> settled;  // a VMM, or else its later samples are another program's
  const auto look = [&](const perfdata::Record& record) {
    const perfdata::Attr& attr = metadata.events[record.event].attr;
    if (record.type == perfdata::RecordType::Sample) {
      perfdata::Sample sample;
      if (perfdata::is_guest(record.mode()) &&
          perfdata::decode_sample(record, attr, metadata.order, sample) &&
          settled.insert(sample.pid).second) {
        lives.expect_vmm(sample.pid);
      }
    } else if (perfdata::is_sideband(record.type)) {
      const auto sideband = perfdata::decode_sideband(record, attr, metadata.order);
      if (!sideband) return true;
      if (const auto* task = std::get_if<perfdata::TaskRecord>(&sideband->what))
        settled.insert(task->tid);
      const auto* const comm = std::get_if<perfdata::CommRecord>(&sideband->what);
      if (comm && comm->exec) settled.insert(comm->pid);
    }
    return true;
  };
  if (std::ranges::all_of(upcoming, look)) source_.look_ahead(look);
}

}  // namespace kvmprof::resolve
