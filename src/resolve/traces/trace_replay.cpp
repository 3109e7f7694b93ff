#include "traces/trace_replay.h"

#include "kvmprof/resolve/resolve_counters.h"

namespace kvmprof::resolve {
namespace {

const Counter<uint64_t>& counter_of_gap(trace::Gap gap) {
  using enum trace::Gap;
  switch (gap) {
    case BadPacket:
      return kTraceIsDamaged;
    case NoCode:
      return kTraceLeftKnownCode;
    case Mismatch:
      return kTraceMisfits;
    case Overflow:
      return kTraceOverflowed;
    case Endless:
      return kTraceIsEndless;
    case BetweenSnapshots:
      return kTraceHasSnapshots;
    default:
      return kTraceWasLost;
  }
}

}  // namespace

TraceReplay::TraceReplay(const TracePlan& plan, const perfdata::Metadata& metadata,
                         Machines& machines, TracedCode code, TraceSampler sampler)
    : plan_(plan), metadata_(metadata), code_(std::move(code)), sampler_(std::move(sampler)) {
  for (std::deque<TraceExtent>& extents : lay_out_traces(plan)) {
    const size_t index = lanes_.size();
    lanes_.push_back({std::make_unique<TraceQueue>(std::move(extents), plan, machines,
                                                   machines_version_, code_)});
    TraceQueue& queue = *lanes_.back().queue;
    queue.advance();  // a trace's first step needs no code
    if (queue.id().cpu >= 0) {
      lane_of_cpu_[queue.id().cpu] = index;
    } else if (!plan.has_time) {
      lane_of_thread_[queue.id().tid] = index;
    }
    if (plan.has_time) turns_.emplace(queue.id().time, index);
  }
}

void TraceReplay::catch_up_with(const perfdata::Record& record, SampleSink& sink) {
  run_until(record.time, sink);
  if (perfdata::is_sideband(record.type)) {
    const perfdata::Attr& attr = metadata_.events[record.event].attr;
    if (const auto sideband = perfdata::decode_sideband(record, attr, metadata_.order))
      apply(*sideband, sink);
  }
  ++machines_version_;
}

void TraceReplay::finish(SampleSink& sink, Diagnostics& diagnostics) {
  run_until(UINT64_MAX, sink);
  for (Lane& lane : lanes_) run_lane(lane, UINT64_MAX, sink);
  for (const auto& [gap, count] : gaps_) diagnostics.count(counter_of_gap(gap), count);
}

void TraceReplay::run_until(uint64_t time, SampleSink& sink) {
  const std::vector<perfdata::AuxNotice>& notices = plan_.traces.notices;
  for (; next_notice_ < notices.size() && notices[next_notice_].id.time < time; ++next_notice_) {
    const auto& [id, is_full, offset] = notices[next_notice_];
    run_lanes_until(id.time, sink);
    is_full ? tell({id, 0, trace::Gap::Lost}, sink) : switch_thread(id.cpu, id.pid, id.tid);
  }
  run_lanes_until(time, sink);
}

void TraceReplay::run_lanes_until(uint64_t time, SampleSink& sink) {
  while (!turns_.empty() && turns_.top().first < time && !sink.has_enough()) {
    const size_t index = turns_.top().second;
    turns_.pop();
    run_lane(lanes_[index], std::min(time - 1, turns_.empty() ? time : turns_.top().first), sink);
    const TraceQueue& queue = *lanes_[index].queue;
    if (queue.step()) turns_.emplace(queue.id().time, index);
  }
}

void TraceReplay::run_lane(Lane& lane, uint64_t last, SampleSink& sink) {
  TraceQueue& queue = *lane.queue;
  for (; queue.step() && queue.id().time <= last; queue.advance()) {
    const trace::FlowStep& step = *queue.step();
    if (step.branched && sink.has_enough()) return;
    if (step.kind != trace::FlowStep::Kind::Gap) {
      sampler_.take(queue, lane.tally, sink);
      continue;
    }
    sampler_.forget(queue.id());
    // The AUX record tells of a full buffer, and has the better time.
    if (step.gap != trace::Gap::FullBuffer) tell({queue.id(), step.from, step.gap}, sink);
  }
}

void TraceReplay::apply(const perfdata::Sideband& record, SampleSink& sink) {
  const perfdata::SampleId& id = record.id;
  if (const auto* const change = std::get_if<perfdata::SwitchRecord>(&record.what)) {
    if (!change->out) switch_thread(id.cpu, id.pid, id.tid);
    if (change->out && change->cpu_wide)
      switch_thread(id.cpu, change->other_pid, change->other_tid);
  } else if (const auto* const lost = std::get_if<perfdata::LostRecord>(&record.what)) {
    // Switches may be among the lost records, but this one names the thread that runs now.
    if (!lost->only_samples && id.tid >= 0) switch_thread(id.cpu, id.pid, id.tid);
  } else if (const auto* const task = std::get_if<perfdata::TaskRecord>(&record.what)) {
    // Without times, a thread's trace is decoded when all of its maps are known.
    const auto lane = task->exit ? lane_of_thread_.find(task->tid) : lane_of_thread_.end();
    if (lane != lane_of_thread_.end()) run_lane(lanes_[lane->second], UINT64_MAX, sink);
    sampler_.forget({.tid = task->tid});
  } else if (const auto* const comm = std::get_if<perfdata::CommRecord>(&record.what)) {
    if (comm->exec) sampler_.forget({.tid = comm->tid});
  }
}

void TraceReplay::switch_thread(int32_t cpu, int32_t pid, int32_t tid) {
  const auto lane = lane_of_cpu_.find(cpu);
  if (lane == lane_of_cpu_.end() || !plan_.follows_switches) return;
  TraceQueue& queue = *lanes_[lane->second].queue;
  // Each thread that runs during a gap does what no trace shows.
  if (queue.is_in_gap()) sampler_.forget(queue.id());
  queue.switch_to(pid, tid);
  if (queue.is_in_gap()) sampler_.forget(queue.id());
}

void TraceReplay::tell(const TraceError& error, SampleSink& sink) {
  ++gaps_[error.gap];
  const TraceSettings& wanted = plan_.settings;
  if (!wanted.errors || error.gap == trace::Gap::BetweenSnapshots ||
      (error.gap == trace::Gap::Overflow && !wanted.overflow_errors) ||
      (error.gap == trace::Gap::Lost && !wanted.loss_errors)) {
    return;
  }
  sink.on_trace_error(error);
}

}  // namespace kvmprof::resolve
