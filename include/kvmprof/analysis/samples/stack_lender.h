#pragma once

#include <cstdint>
#include <map>
#include <tuple>

#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// Where only one of several events has stacks, to keep a recording small, the others' samples get
// the last stack that their thread had in the same machine.
class StackLender {
 public:
  explicit StackLender(const perfdata::Metadata& metadata) : metadata_(metadata) {}

  // Takes each sample, in time order.
  resolve::ResolvedSample with_stack(resolve::ResolvedSample sample);

 private:
  using Thread = std::tuple<int32_t, const resolve::RecordedVm*, int32_t>;

  const perfdata::Metadata& metadata_;
  std::map<Thread, resolve::StackId> last_stacks_;
};

}  // namespace kvmprof::analysis
