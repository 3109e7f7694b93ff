#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "tasks/vma_namer.h"

namespace kvmprof::guest {

// What a held vCPU showed of its process's code.
struct SampledVmas {
  UserSpace space;
  std::vector<ExecutableVma> areas;  // at the sample's addresses
  std::vector<uint64_t> strays;      // those of its addresses at which none was found
};

// What the listener was told of each address space, within bounds. Any thread may call. Each holds
// the lock only for a moment, and never while it reads the guest.
class SentMapsCache {
 public:
  static constexpr size_t kMaxSpaces = 4096;
  static constexpr size_t kMaxAreas = 1 << 16;

  // What is still to be learnt for a sample.
  struct Wants {
    std::vector<ExecutableVma> areas;
    uint64_t survey_from = UINT64_MAX;  // all code from this address on
  };
  struct Findings {
    std::vector<NamedVma> code;
    std::optional<uint64_t> surveyed_until;
  };
  using Ranges = std::shared_ptr<const std::vector<AddressRange>>;

  explicit SentMapsCache(SpaceListener& listener) : listener_(listener) {}
  SentMapsCache(const SentMapsCache&) = delete;
  SentMapsCache& operator=(const SentMapsCache&) = delete;
  ~SentMapsCache();

  // Of the code that was told, rising. Null for a new space.
  Ranges ranges_of(const UserSpace& space);
  bool knows(const UserSpace& space, const ExecutableVma& area);

  Wants wants(const SampledVmas& sighting, uint64_t time);
  // Tells the listener all that a sample at `time` needs and that it has not heard.
  SampledSpace enter(const SampledVmas& sighting, const Findings& findings, uint64_t time);

 private:
  struct Entry : NamedVma {
    uint64_t told_at = 0;
    uint64_t read_at = 0;
  };
  using Entries = std::map<uint64_t, Entry>;  // by their ends; none overlap
  struct Space {
    const Entry* find(const ExecutableVma& area) const;
    Entries::iterator first_in(AddressRange range);

    uint64_t id = 0;
    uint64_t number = 0;
    Entries entries;
    Ranges ranges;  // null until they are asked for
    uint64_t code_pages = 0;
    uint64_t surveyed_until = 0;
    uint64_t last_sample = 0;
    uint64_t last_told = 0;
    uint64_t last_removal = 0;
  };

  Space* find(const UserSpace& space);
  Space& use(const UserSpace& space);
  void end_oldest();
  static bool would_remove(Space& space, const SampledVmas& sighting, const Findings& findings);
  void remove(Space& space, AddressRange range, AddressRange replaced, uint64_t time);
  void add(Space& space, const NamedVma& code, uint64_t time);
  void tell(Space& space, Entry& entry, uint64_t time);

  SpaceListener& listener_;
  std::mutex mutex_;
  std::list<Space> spaces_;  // the one that was sampled last comes first
  absl::flat_hash_map<uint64_t, std::list<Space>::iterator> by_id_;
  size_t area_count_ = 0;
};

}  // namespace kvmprof::guest
