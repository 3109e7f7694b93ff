#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/analysis/samples/name_coverage.h"
#include "kvmprof/base/address.h"
#include "kvmprof/resolve/merge/name_importer.h"

namespace kvmprof::serve {

struct HeldTask {
  resolve::MachineId owner = resolve::MachineId::Host;
  resolve::Side side = resolve::Side::HostUser;
  char guest_state = 0;
  Name comm = nullptr;
  Name guest_cgroup = nullptr;

  HeldTask imported_by(resolve::NameImporter& importer) const;
  bool operator==(const HeldTask&) const = default;
  uint64_t hash() const { return hash_of(owner, side, comm, guest_cgroup); }
};

struct HeldSample {
  uint64_t time = 0;
  uint64_t period = 0;
  resolve::FrameId frame{};
  resolve::StackId stack{};
  uint32_t task = 0;
  uint32_t event = 0;
};
static_assert(sizeof(HeldSample) == 32, "a large host has millions");

// The samples of one epoch, and their names. It only grows.
struct HistorySlice {
  explicit HistorySlice(resolve::SymbolStore& epoch);
  uint64_t bytes() const;

  resolve::MergedStore names;
  Interner<HeldTask, uint32_t> tasks;
  absl::flat_hash_map<resolve::MachineId, std::vector<HeldSample>> by_owner;  // in time order
  uint64_t sample_count = 0;
};

// The samples of the last minutes. Each arrives in the store of an epoch, gets its names a little
// later, and from then on keeps neither that epoch nor any file or kernel alive.
class SampleHistory {
 public:
  // Neighbours among one owner's samples in a slice.
  struct Stretch {
    std::shared_ptr<HistorySlice> slice;
    resolve::MachineId owner;
    Range<size_t> indices;
  };

  // The epochs' metadata, workers and diagnostics must outlast the history.
  SampleHistory(uint64_t max_bytes, const std::shared_ptr<resolve::SymbolStore>& epoch,
                uint64_t now);

  // `sample` is of the latest epoch.
  void add(const resolve::ResolvedSample& sample);
  // Whether the latest slice is so large that it should be the next one's turn.
  bool has_full_slice() const;
  void start_slice(const std::shared_ptr<resolve::SymbolStore>& epoch);

  // Samples come in time order, so only their absence needs telling.
  void expect_none_before(uint64_t time) { arrived_until_ = std::max(arrived_until_, time); }
  uint64_t arrived_until() const { return arrived_until_; }
  // One short step. False, having done nothing, when all samples before `time` have their names.
  bool name_some_before(uint64_t time);
  // Drops the slices that ended before `time`, and the oldest others while there is too much.
  void forget_before(uint64_t time);

  // The named samples of these owners, slice by slice.
  std::vector<Stretch> find(std::span<const resolve::MachineId> owners,
                            Range<uint64_t> times) const;
  // From this time on, nothing was dropped.
  uint64_t start() const { return start_; }
  uint64_t bytes() const;
  uint64_t samples_taken() const { return samples_taken_; }
  uint64_t samples_without_name() const { return samples_without_name_; }

 private:
  struct Arrival {
    HeldSample sample;
    HeldTask task;
    const resolve::RecordedVm* guest;
  };

  // What a slice needs until it has ended and all its samples have their names.
  struct Source {
    std::shared_ptr<resolve::SymbolStore> epoch;
    resolve::NameImporter importer;
    std::deque<Arrival> arrivals;
    analysis::NameCoverage coverage;
  };

  struct Entry {
    uint64_t bytes() const;

    std::shared_ptr<HistorySlice> slice;
    std::unique_ptr<Source> source;
    uint64_t end = UINT64_MAX;  // its samples are older
  };

  void name_first(Source& source, HistorySlice& slice);
  void let_go_of_source(Entry& entry);

  uint64_t max_bytes_;
  Diagnostics& diagnostics_;
  std::deque<Entry> entries_;  // never empty
  uint64_t start_;
  uint64_t arrived_until_ = 0;
  uint64_t samples_taken_ = 0;
  uint64_t samples_without_name_ = 0;
  bool has_judged_names_ = false;
};

}  // namespace kvmprof::serve
