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
  GuestMm mm;
  std::vector<ExecutableVma> vmas;           // at the sample's addresses
  std::vector<uint64_t> unmapped_addresses;  // of the sample, at which no VMA was found
  // For a stack that is unwound later: where it starts, and all its words. They last until the next
  // hold.
  struct Copy {
    uint64_t ip = 0;
    uint64_t sp = 0;
    Bytes words;
    size_t word_size = 0;
  };
  std::optional<Copy> stack;
};

// What the listener was told of each mm, within bounds. Any thread may call. For a
// sample, a tracer asks wants(), reads the guest without the lock, and gives enter() its findings.
class SentMapsCache {
 public:
  static constexpr size_t kMaxMms = 4096;
  static constexpr size_t kMaxVmas = 1 << 16;

  // What is still to be learnt for a sample.
  struct Wants {
    std::vector<ExecutableVma> vmas;
    uint64_t survey_from = UINT64_MAX;  // all code from this address on
  };
  struct Findings {
    std::vector<NamedVma> code;
    std::optional<uint64_t> surveyed_until;
  };
  using Ranges = std::shared_ptr<const std::vector<AddressRange>>;

  explicit SentMapsCache(MmListener& listener) : listener_(listener) {}
  SentMapsCache(const SentMapsCache&) = delete;
  SentMapsCache& operator=(const SentMapsCache&) = delete;
  ~SentMapsCache();

  // The ranges of the code that the listener was told of, rising. Null for a new mm.
  Ranges ranges_of(const GuestMm& mm);
  bool knows(const GuestMm& mm, const ExecutableVma& vma);

  // Shows `visit` the code of the sample's own addresses, with none, and then that of each address
  // to which unwinding its stack may come.
  void visit_code(const SampledVmas& seen,
                  const std::function<void(const NamedVma&, std::optional<uint64_t>)>& visit);

  Wants wants(const SampledVmas& seen, uint64_t time);
  // Tells the listener all that a sample at `time` needs and that it has not heard.
  SampledMm enter(const SampledVmas& seen, const Findings& findings, uint64_t time);

 private:
  struct Entry : NamedVma {
    uint64_t told_at = 0;
    uint64_t read_at = 0;
  };
  using Entries = std::map<uint64_t, Entry>;  // by their ends; none overlap
  struct SentMm {
    const Entry* find(const ExecutableVma& vma) const {
      const auto found = entries.find(vma.range.end);
      return found != entries.end() && found->second.vma == vma ? &found->second : nullptr;
    }
    Entries::iterator first_in(AddressRange range) {
      const auto found = entries.upper_bound(range.start);
      return found != entries.end() && found->second.vma.range.overlaps(range) ? found
                                                                               : entries.end();
    }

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

  SentMm* find(const GuestMm& mm);
  SentMm& use(const GuestMm& mm);
  void end_oldest();
  static bool would_remove(SentMm& mm, const SampledVmas& seen, const Findings& findings);
  void remove(SentMm& mm, AddressRange range, AddressRange replaced, uint64_t time);
  void add(SentMm& mm, const NamedVma& code, uint64_t time);
  void tell(SentMm& mm, Entry& entry, uint64_t time);

  MmListener& listener_;
  std::mutex mutex_;
  std::list<SentMm> mms_;  // the one that was sampled last comes first
  absl::flat_hash_map<uint64_t, std::list<SentMm>::iterator> by_id_;
  size_t vma_count_ = 0;
};

}  // namespace kvmprof::guest
