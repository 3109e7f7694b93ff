#pragma once

#include <optional>
#include <span>
#include <vector>

#include "table/paths.h"

namespace kvmprof::analysis {

// The samples that one report cannot tell apart.
struct MergedSamples {
  // Nothing for an entry outside the zoom.
  static std::optional<MergedSamples> of(const Profile::Entry& entry, Paths& paths);

  bool operator==(const MergedSamples& other) const {
    return key == other.key && location == other.location && path == other.path &&
           mode == other.mode && selected == other.selected;
  }
  uint64_t hash() const { return hash_of(index_of(location) << 32 | index_of(path), key); }

  SampleKeyId key;
  LocationId location;
  PathId path;
  resolve::FrameId frame;  // of one of them
  perfdata::CpuMode mode;
  bool selected;
};

// Decides which rows samples count for, and numbers the rows in order of first appearance.
class RowAssigner {
 public:
  struct Assignment {
    size_t row;
    LocationId location;
    resolve::FrameId frame;
    size_t first_call;  // the row's own, as an index into path()
  };

  explicit RowAssigner(const Paths& paths) : paths_(paths) {}

  // The samples' own row if they are selected, and then with --children those of their callers. A
  // recursive function is listed more than once.
  std::span<const Assignment> assign(const MergedSamples& samples);
  size_t row_of(const SampleKey& key, LocationId location);

  // These are of the samples that were last assigned. The path is in the order of display.
  std::span<const PathNode> path() const { return path_; }
  SampleKeyId key_id() const { return key_id_; }
  const SampleKey& key(SampleKeyId id) const { return keys_[id]; }

 private:
  struct RowKey {
    SampleKeyId reduced_key;
    LocationId location;

    bool operator==(const RowKey&) const = default;
    uint64_t hash() const { return hash_of(index_of(reduced_key) << 32 | index_of(location)); }
  };

  void set_key(const SampleKey& key);
  size_t row_at(LocationId location);

  const Paths& paths_;
  Interner<SampleKey, SampleKeyId> keys_;
  Interner<SampleKey, SampleKeyId> reduced_keys_;
  std::vector<SampleKeyId> reduced_ids_;  // for each of `keys_`
  Interner<RowKey, size_t> rows_;
  SampleKeyId key_id_{};
  std::vector<PathNode> path_;
  std::vector<Assignment> assignments_;
};

// Leads back from rows to the entries of the profile that count for them.
class RowSelection {
 public:
  RowSelection(const Profile& profile, const HistogramSettings& settings,
               std::span<const Row* const> rows, Filter& filter, resolve::SymbolStore& store);

  bool holds(const Profile::Entry& entry);

 private:
  void add(const Row& row);

  Paths paths_;
  RowAssigner assigner_{paths_};
  size_t row_count_ = 0;  // the selected rows come first, and so have the lowest numbers
};

}  // namespace kvmprof::analysis
