#include "sample_emitter.h"

#include <linux/perf_event.h>

#include <utility>

namespace kvmprof::resolve {

void SampleEmitter::deliver(const PendingSample& sample, std::span<const uint64_t> unwound,
                            SampleSink& sink) {
  const auto& [record, fields, task, spaces] = sample;
  const perfdata::Attr& attr = metadata_.events[record->event].attr;
  const FrameId frame = builder_.own_frame(fields, spaces);
  const bool has_stack = wants_stacks_ && attr.samples(PERF_SAMPLE_CALLCHAIN);
  const StackId stack = has_stack ? builder_.stack(fields, unwound, spaces) : StackId::Empty;

  ++samples_;
  if (!attr.samples(PERF_SAMPLE_READ)) {
    sink.on_sample({fields, record->event, fields.period, task, frame, stack});
    return;
  }
  // The sample speaks for each event whose counter it read, with what that gained as its period.
  perfdata::CounterCursor counters(fields, attr);
  while (const auto counter = counters.next()) {
    const auto event = reader_.event_with_id(counter->id);
    if (!event) continue;
    const uint64_t gain = counter->value - std::exchange(counters_[counter->id], counter->value);
    if (gain != 0) sink.on_sample({fields, *event, gain, task, frame, stack});
  }
}

void SampleEmitter::deliver(UnwindBatch& backlog, SampleSink& sink) {
  for (size_t index = 0; index < backlog.waiting.size(); ++index) {
    if (const auto* const sample = std::get_if<PendingSample>(&backlog.waiting[index])) {
      earlier_host_kernel_ =
          perfdata::is_guest(sample->fields.mode) ? nullptr : &sample->spaces.kernel;
      deliver(*sample, backlog.unwound[index], sink);
      earlier_host_kernel_ = nullptr;
    } else {
      const auto& [record, decoded, comm] = std::get<PendingSideband>(backlog.waiting[index]);
      sink.on_sideband(*record, decoded, comm);
    }
  }
  backlog.waiting.clear();
}

}  // namespace kvmprof::resolve
