#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kvmprof/analysis/samples/filter.h"
#include "kvmprof/analysis/samples/reservoir.h"
#include "kvmprof/analysis/table/sort_keys.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

struct Counts {
  uint64_t period = 0;
  uint64_t samples = 0;

  Counts& operator+=(const Counts& other) {
    period += other.period;
    samples += other.samples;
    return *this;
  }
};

// All about a sample but its code. What no sort key asks for is left at its default.
struct SampleKey {
  Name comm = nullptr;
  const resolve::RecordedVm* vm = nullptr;
  int32_t vcpu = -1;
  int32_t pid = -1;
  int32_t tid = -1;
  int32_t guest_pid = -1;
  int32_t guest_tid = -1;
  int32_t cpu = -1;
  uint64_t time = 0;        // the start of its slice
  std::string_view parent;  // comes from the stack, so only a row has it

  bool operator==(const SampleKey&) const = default;
  uint64_t hash() const {
    return hash_of(comm, vm, pid, tid, std::max(guest_pid, guest_tid), cpu, time, parent.size());
  }
};

enum class OriginId : uint32_t {};

// Clears what a set of sort keys does not tell apart.
class SampleKeyMask {
 public:
  explicit SampleKeyMask(const SortKeys& keys);
  SampleKey apply(const SampleKey& origin) const;

 private:
  bool comm_, vm_, vcpu_, pid_, tid_, guest_pid_, guest_tid_, cpu_, time_, parent_;
};

struct ProfileSettings {
  SortKeys keys;  // what they tell apart is kept, and always the VM
  uint64_t time_quantum = 100'000'000;
  size_t samples_per_row = 0;
};

// Counts equal samples together. Its size follows the distinct stacks, not the recording.
class Profile : public resolve::SampleSink {
 public:
  struct Entry {
    OriginId origin;
    resolve::FrameId frame;
    resolve::StackId stack;
    uint16_t event;
    bool selected;  // otherwise only its callers may be

    bool operator==(const Entry&) const = default;
    uint64_t hash() const {
      return hash_of(index_of(frame) << 32 | index_of(stack), index_of(origin) << 16 | event);
    }
  };

  Profile(ProfileSettings settings, Filter& filter, size_t event_count);

  void on_sample(const resolve::ResolvedSample& sample) override { add(sample, {sample.period, 1}); }
  // For several samples that are alike. Returns their key, unless the filter leaves them out.
  std::optional<OriginId> add(const resolve::ResolvedSample& sample, const Counts& counts);

  // In order of first appearance.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (size_t index = 0; index < tallies_.size(); ++index)
      visit(entries_[index], tallies_[index]);
  }
  // For the entry that for_each visits after `index` others. Only with samples_per_row.
  const Reservoir& samples_of(size_t index) const { return reservoirs_[index]; }
  const ProfileSettings& settings() const { return settings_; }
  const SampleKey& origin(OriginId id) const { return origins_[id]; }
  // Of all samples in scope, selected or not.
  const Counts& total(size_t event) const { return totals_[event]; }
  bool has_guest_samples() const { return has_guest_samples_; }

 private:
  size_t count(const Entry& entry, const Counts& tally);

  ProfileSettings settings_;
  SampleKeyMask mask_;
  Filter& filter_;
  Interner<SampleKey, OriginId> origins_;
  OriginId last_origin_;
  Interner<Entry, size_t> entries_;
  std::vector<Counts> tallies_;
  std::vector<Reservoir> reservoirs_;
  uint64_t draws_;
  std::vector<Counts> totals_;
  bool has_guest_samples_ = false;
};

}  // namespace kvmprof::analysis
