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
  resolve::FrameId frame;  // these two are of one of them
  resolve::StackId stack;
  perfdata::CpuMode mode;
  bool selected;
};

// Decides which rows samples count for, and numbers the rows in order of first appearance.
class RowAssigner {
 public:
  struct Assignment {
    uint32_t row;
    LocationId location;
    uint32_t first_call;  // the row's own, as an index into their path
  };

  explicit RowAssigner(const Paths& paths) : paths_(paths) {}

  // The samples' own row if they are selected, and then with --children those of their callers. A
  // recursive function is listed more than once.
  std::span<const Assignment> assign(const MergedSamples& samples);
  uint32_t row_of(const SampleKey& key, LocationId location);

  // Of the samples that were last assigned.
  SampleKeyId key_id() const { return key_id_; }
  const SampleKey& key(SampleKeyId id) const { return keys_[id]; }

 private:
  struct RowKey {
    SampleKeyId reduced_key;
    LocationId location;

    bool operator==(const RowKey&) const = default;
    uint64_t hash() const { return hash_of(index_of(reduced_key) << 32 | index_of(location)); }
  };

  // A location's next row is mostly its last one, which then needs no search.
  struct LastRow {
    SampleKeyId reduced_key{UINT32_MAX};
    uint32_t row = 0;
  };

  bool set_key_of(const MergedSamples& samples);
  void set_key(const SampleKey& key);
  uint32_t row_at(LocationId location);

  const Paths& paths_;
  bool has_parents_ = has(paths_.settings().keys, dimensions::kParent);
  Interner<SampleKey, SampleKeyId> keys_;
  Interner<SampleKey, SampleKeyId> reduced_keys_;
  std::vector<std::optional<SampleKeyId>> key_ids_;  // for each key of the profile, without parents
  std::vector<SampleKeyId> reduced_ids_;             // for each of `keys_`
  Interner<RowKey, uint32_t> rows_;
  GrowingArray<LastRow> last_rows_;  // by location
  SampleKeyId key_id_{};
  std::vector<Assignment> assignments_;
};

// Sorts the rows, and with a hierarchy nests them first.
void arrange_rows(Table& table, const HistogramSettings& settings, resolve::SymbolStore& store);

}  // namespace kvmprof::analysis
