#include "kvmprof/analysis/samples/stack_lender.h"

#include <linux/perf_event.h>

namespace kvmprof::analysis {

resolve::ResolvedSample StackLender::with_stack(resolve::ResolvedSample sample) {
  resolve::StackId& last = last_stacks_[{sample.fields.tid, sample.task.vm, sample.task.guest_tid}];
  if (metadata_.events[sample.event].attr.samples(PERF_SAMPLE_CALLCHAIN)) {
    last = sample.stack;
  } else {
    sample.stack = last;
  }
  return sample;
}

}  // namespace kvmprof::analysis
