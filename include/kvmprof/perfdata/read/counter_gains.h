// From the running totals of PERF_SAMPLE_READ to what each counter gained since its last sample.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

struct CounterGain {
  uint64_t id = 0;
  uint64_t gain = 0;
};

// Since Linux 6.12 such an event may be inherited, and then each thread counts from zero under its
// ancestor's id. A thread's end may be told before its last samples: their times decide.
class CounterGains {
 public:
  explicit CounterGains(std::span<const Event> events);

  // An ID_INDEX tells which ids are those of whole CPUs, where `inherit` means nothing.
  void learn_ids(ByteReader id_index);
  void apply(const Sideband& sideband);

  // One for each counter of the sample, in its order. They hold until the next call.
  std::span<const CounterGain> take(const Sample& sample, const Attr& attr);
  // The samples with a count that does not follow from an earlier one.
  uint64_t breaks() const { return breaks_; }

 private:
  struct Count {
    uint64_t value = 0;
    uint64_t time = 0;
  };
  using Counts = absl::flat_hash_map<uint64_t, Count>;  // by id
  using ThreadKey = std::pair<int32_t, int32_t>;        // pid and tid
  struct EndedThread {
    Counts counts;
    uint64_t time = 0;
    bool tid_is_vacant = false;  // no fork has taken it since
  };

  Counts& counts_of_thread(const Sample& sample);
  void end_thread(ThreadKey key, uint64_t time, bool is_exit);
  void clear(Counts& counts);
  uint64_t advance(Counts& counts, CounterValue counter, uint64_t time, bool& is_break);

  bool has_thread_counts_;
  absl::flat_hash_set<uint64_t> whole_cpu_ids_;
  Counts shared_;
  std::map<ThreadKey, Counts> running_;
  std::map<ThreadKey, EndedThread> ended_;
  std::deque<ThreadKey> ended_in_order_;
  size_t kept_ = 0;  // in all Counts together
  uint64_t breaks_ = 0;
  std::vector<CounterValue> values_;
  std::vector<CounterGain> gains_;
};

bool reads_counters(std::span<const Event> events);
bool counts_by_thread(const Attr& attr);

}  // namespace kvmprof::perfdata
