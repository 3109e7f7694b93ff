#pragma once

#include <cstdint>
#include <string_view>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/interner.h"
#include "kvmprof/perfdata/format/perf_names.h"

namespace kvmprof::resolve {

// Owns the names of threads, and knows what became of the host's. A report, unlike a script, is
// written in hindsight.
class CommHistory {
 public:
  Name intern(std::string_view comm) { return names_.intern(comm); }
  // Stands in for the name of a thread that has none.
  Name placeholder(int32_t tid) {
    return *placeholders_.insert(intern(perfdata::nameless_comm(tid))).first;
  }
  bool is_placeholder(Name comm) const { return placeholders_.contains(comm); }
  // The same name in this history as `comm` is in `other`.
  Name import(Name comm, const CommHistory& other) {
    return other.is_placeholder(comm) ? *placeholders_.insert(intern(*comm)).first : intern(*comm);
  }

  void on_new_thread(Name comm) { ++holders_[comm]; }
  void on_rename(Name from, Name to) {
    --holders_[from];
    ++holders_[to];
    if (is_placeholder(from)) first_names_.try_emplace(from, to);
  }

  // For a placeholder, the name that the thread turned out to have.
  Name in_hindsight(Name comm) const {
    const auto found = first_names_.find(comm);
    return found == first_names_.end() ? comm : found->second;
  }

  // Whether every thread that had this name went on to another, as "perf-exec" does.
  bool was_passing(Name comm) const {
    const auto found = holders_.find(comm);
    return found != holders_.end() && found->second == 0;
  }

 private:
  NamePool names_;
  absl::flat_hash_set<Name> placeholders_;
  absl::flat_hash_map<Name, int64_t> holders_;
  absl::flat_hash_map<Name, Name> first_names_;
};

}  // namespace kvmprof::resolve
