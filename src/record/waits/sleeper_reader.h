#pragma once

#include <linux/perf_event.h>

#include <functional>
#include <optional>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/format/sample.h"

#include "host/cgroup_synthesizer.h"

namespace kvmprof::record {

// Makes, from /proc, the sample that a thread would have given when it went to sleep.
class SleeperReader {
 public:
  explicit SleeperReader(const perfdata::Attr& attr) : attr_(attr) {
    if (attr.samples(PERF_SAMPLE_CGROUP)) cgroups_.emplace();
  }

  // Calls `take` with a sample without an id or a time, unless the thread runs, has ended, or is
  // not ours to inspect.
  void read(int pid, int tid, const std::function<void(const perfdata::Sample&)>& take);

 private:
  void add_kernel_frames(const std::string& folder, ByteBuffer& chain);
  std::optional<uint64_t> address_of(std::string_view frame);
  void read_kernel_symbols();
  ByteBuffer copy_stack(int pid, const std::string& folder, uint64_t sp);

  perfdata::Attr attr_;
  std::optional<CgroupTree> cgroups_;
  bool has_read_symbols_ = false;
  absl::flat_hash_map<size_t, std::vector<uint64_t>> functions_;  // by the hash of the name
  std::vector<uint64_t> starts_;                                  // of all symbols, in order
  std::pair<int, bool> last_process_;                             // and whether it is a VMM
};

}  // namespace kvmprof::record
