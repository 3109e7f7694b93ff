#pragma once

#include <array>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/address.h"

#include "collect/record_observer.h"
#include "files/mapped_files.h"

namespace kvmprof::record {

// Sets MappedFile::hit for the files that samples fall in. Records come only roughly in time order,
// so the tracker errs towards a hit: that costs no more than a copy in the cache.
class HitTracker {
 public:
  // The kernel's modules belong to the process kHostMachine.
  void add_mapping(int32_t pid, AddressRange range, MappedFile& file, uint64_t time);
  void add_process(const ProcessChange& change);
  void add_sample(const perfdata::Sample& sample);
  // Forgets the mappings that had gone before the previous call, whose samples are in by now.
  void sweep();
  void forget_unused_files();
  // Those without a hit that a process may still have mapped.
  absl::flat_hash_set<const MappedFile*> files_in_reach() const;

 private:
  struct Mapping {
    AddressRange range;
    MappedFile* file;
    uint64_t time;
  };
  struct Departure {
    int32_t pid;
    uint64_t time;  // of an exec, or kExited
  };
  struct Page {
    uint64_t number = 0;
    int32_t pid = 0;
    uint32_t epoch = 0;

    bool operator==(const Page&) const = default;
  };

  void add_fork(int32_t parent, int32_t child);
  void add_whole_process(int32_t pid);
  void add_address(int32_t pid, uint64_t address);
  void add_page(const Page& page);

  absl::flat_hash_map<int32_t, std::vector<Mapping>> not_yet_hit_;
  std::vector<Departure> recent_departures_;
  std::vector<Departure> due_departures_;
  // The pages looked up since the last new mapping, which starts a new epoch.
  std::array<Page, 1024> seen_{};
  uint32_t epoch_ = 1;
};

}  // namespace kvmprof::record
