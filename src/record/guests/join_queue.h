#pragma once

#include <algorithm>
#include <map>
#include <optional>

#include "kvmprof/probe/protocol/probe_settings.h"

namespace kvmprof::record {

// The VMs that wait for a probe. Finding a kernel takes a CPU for a moment, which a host with
// hundreds of VMs must not be asked for all at once, and those with the most samples lose the most.
class JoinQueue {
 public:
  // `lanes`: how many searches may go on at once.
  explicit JoinQueue(size_t lanes) : lanes_(lanes) {}

  size_t size() const { return waiting_.size(); }
  void add(const probe::ProbeSettings& settings) { waiting_[settings.vmm] = {settings}; }
  // False when that VM does not wait.
  bool count_guest_sample(int vmm) {
    const auto found = waiting_.find(vmm);
    if (found != waiting_.end()) ++found->second.guest_samples;
    return found != waiting_.end();
  }
  void remove(int vmm) { waiting_.erase(vmm); }

  // The VM whose turn it is while `searches` go on. One that has not run waits for all to end.
  std::optional<probe::ProbeSettings> take_next(size_t searches) {
    if (waiting_.empty() || searches >= lanes_) return std::nullopt;
    const auto busiest = std::ranges::max_element(
        waiting_, {}, [](const auto& entry) { return entry.second.guest_samples; });
    if (busiest->second.guest_samples == 0 && searches > 0) return std::nullopt;
    return std::move(waiting_.extract(busiest).mapped().settings);
  }

 private:
  struct Waiting {
    probe::ProbeSettings settings;
    uint64_t guest_samples = 0;
  };

  size_t lanes_;
  std::map<int, Waiting> waiting_;
};

}  // namespace kvmprof::record
