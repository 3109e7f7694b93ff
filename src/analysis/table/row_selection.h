#pragma once

#include <span>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "table/paths.h"

namespace kvmprof::analysis {

// Leads back from rows to the entries of the profile that count for them.
class RowSelection {
 public:
  RowSelection(const Profile& profile, const HistogramSettings& settings,
               std::span<const Row* const> rows, Filter& filter, resolve::SymbolStore& store);

  bool holds(const Profile::Entry& entry);

 private:
  struct Key {
    SampleKey origin;
    Location location;

    bool operator==(const Key&) const = default;
  };

  struct KeyHash {
    size_t operator()(const Key& key) const {
      return hash_of(key.origin.hash(), key.location.hash());
    }
  };

  void add(const Row& row);

  const Profile& profile_;
  const HistogramSettings& settings_;
  resolve::SymbolStore& store_;
  Paths paths_;
  SampleKeyMask mask_;
  absl::flat_hash_set<Key, KeyHash> keys_;
  std::vector<PathNode> steps_;
};

}  // namespace kvmprof::analysis
