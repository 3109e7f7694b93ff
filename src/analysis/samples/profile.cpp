#include "kvmprof/analysis/samples/profile.h"

#include <chrono>

namespace kvmprof::analysis {
namespace {

// A thread's row shows its comm, and whether there is a VM column is known only at the end.
SortKeys with_implied_keys(SortKeys keys) {
  if (has(keys, SortKey::Pid) || has(keys, SortKey::Tid) || has(keys, SortKey::Tgid)) {
    keys.push_back(SortKey::Comm);
  }
  keys.push_back(SortKey::Vm);
  return keys;
}

}  // namespace

// perf's "pid" is the thread.
SampleKeyMask::SampleKeyMask(const SortKeys& keys)
    : comm_(has(keys, SortKey::Comm)),
      vm_(has(keys, SortKey::Vm)),
      vcpu_(has(keys, SortKey::Vcpu)),
      pid_(has(keys, SortKey::Tgid)),
      tid_(has(keys, SortKey::Tid) || has(keys, SortKey::Pid)),
      guest_pid_(has(keys, SortKey::GuestPid)),
      guest_tid_(has(keys, SortKey::GuestTid)),
      cpu_(has(keys, SortKey::Cpu)),
      time_(has(keys, SortKey::Time)),
      parent_(has(keys, SortKey::Parent)) {}

SampleKey SampleKeyMask::apply(const SampleKey& origin) const {
  // Each guest counts its tasks by itself.
  const bool has_guest_id =
      (guest_pid_ && origin.guest_pid >= 0) || (guest_tid_ && origin.guest_tid >= 0);
  return {.comm = comm_ ? origin.comm : nullptr,
          .vm = vm_ || has_guest_id ? origin.vm : nullptr,
          .vcpu = vcpu_ ? origin.vcpu : -1,
          .pid = pid_ ? origin.pid : -1,
          .tid = tid_ ? origin.tid : -1,
          .guest_pid = guest_pid_ ? origin.guest_pid : -1,
          .guest_tid = guest_tid_ ? origin.guest_tid : -1,
          .cpu = cpu_ ? origin.cpu : -1,
          .time = time_ ? origin.time : 0,
          .parent = parent_ ? origin.parent : ""};
}

Profile::Profile(ProfileSettings settings, Filter& filter, size_t event_count)
    : settings_(std::move(settings)),
      mask_(with_implied_keys(settings_.keys)),
      filter_(filter),
      last_origin_(origins_.intern({})),
      draws_(static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())),
      totals_(event_count) {}

std::optional<OriginId> Profile::add(const resolve::ResolvedSample& sample, const Counts& counts) {
  const perfdata::Sample& fields = sample.fields;
  if (!filter_.in_scope(fields) || filter_.hides(sample.frame)) return std::nullopt;
  totals_[sample.event] += counts;
  has_guest_samples_ |= sample.task.vm != nullptr;
  if (!filter_.selects_task(fields, sample.task)) return std::nullopt;

  const resolve::Task& task = sample.task;
  SampleKey origin = mask_.apply({task.comm, task.vm, task.vcpu, fields.pid, fields.tid,
                                  task.guest_pid, task.guest_tid, fields.cpu, fields.time});
  if (origin.time != 0) origin.time = align_down(origin.time, settings_.time_quantum);
  if (origin != origins_[last_origin_]) last_origin_ = origins_.intern(origin);
  const size_t index = count({last_origin_, sample.frame, sample.stack,
                              static_cast<uint16_t>(sample.event), filter_.selects_code(sample)},
                             counts);
  if (settings_.samples_per_row == 0) return last_origin_;
  reservoirs_.resize(tallies_.size());
  reservoirs_[index].offer(hash_of(hash_of(++draws_), 0),
                           {fields.time, fields.pid, fields.tid, fields.cpu},
                           settings_.samples_per_row);
  return last_origin_;
}

// Returns the entry's index.
size_t Profile::count(const Entry& entry, const Counts& tally) {
  const size_t index = entries_.intern(entry);
  if (index == tallies_.size()) tallies_.emplace_back();
  tallies_[index] += tally;
  return index;
}

}  // namespace kvmprof::analysis
