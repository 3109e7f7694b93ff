#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/trace/flow_step.h"

namespace kvmprof::resolve {

// The calls that a thread, or the guest that it runs, has made and not yet returned from, and its
// last branches. It knows only what a trace has shown since its last gap.
class CallHistory {
 public:
  // `step` has branched.
  void follow(const trace::FlowStep& step, size_t branches_kept);
  // A guest's tasks share the vCPU, and only their page tables tell them apart.
  void enter_space(uint64_t space) {
    if (std::exchange(space_, space) != space) calls_.clear();
  }

  size_t depth() const { return calls_.size(); }
  // As the kernel writes these fields. The chain has at most `most` entries after its first.
  void write_chain(const perfdata::Sample& sample, size_t most, ByteBuffer& out) const;
  void write_branches(ByteBuffer& out) const;

 private:
  struct OpenCall {
    uint64_t return_address;
    bool left_trace;  // so that its return will not be seen
  };

  void return_to(uint64_t address);

  std::vector<OpenCall> calls_;
  std::deque<perfdata::Branch> branches_;  // the latest first
  uint64_t space_ = 0;
};

}  // namespace kvmprof::resolve
