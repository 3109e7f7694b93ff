#pragma once

#include <cstdint>
#include <unordered_map>

#include "kvmprof/base/interner.h"

namespace kvmprof::resolve {

// What became of the host's thread names. A report, unlike a script, is written in hindsight.
class CommHistory {
 public:
  void on_new_thread(Name comm) { ++holders_[comm]; }
  void on_rename(Name from, Name to, bool was_nameless) {
    --holders_[from];
    ++holders_[to];
    if (was_nameless) first_names_.try_emplace(from, to);
  }

  // For ":TID", the name that the thread turned out to have.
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
  std::unordered_map<Name, int64_t> holders_;
  std::unordered_map<Name, Name> first_names_;
};

}  // namespace kvmprof::resolve
