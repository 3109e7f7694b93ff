#include "traces/trace_sampler.h"

#include <bit>

namespace kvmprof::resolve {
namespace {

using StepKind = trace::FlowStep::Kind;

void measure_speed(const TraceSampler::Tally& tally, TraceSampler::Tally::Mark& mark,
                   TraceDetail& detail) {
  if (detail.step.cycles <= mark.cycles) return;
  detail.instructions = tally.instructions - mark.instructions;
  detail.cycles = detail.step.cycles - mark.cycles;
  mark = {tally.instructions, detail.step.cycles};
}

}  // namespace

TraceSampler::TraceSampler(const TracePlan& plan, StackBuilder& frames, Deliver deliver)
    : plan_(plan), frames_(frames), deliver_(std::move(deliver)) {
  const TraceSettings& settings = plan.settings;
  if (settings.calls || settings.returns) wanted_branches_ = 0;
  if (settings.calls) wanted_branches_ |= trace::kCall | trace::kAsynchronous | trace::kTraceEnd;
  if (settings.returns) wanted_branches_ |= trace::kReturn | trace::kTraceBegin;

  const uint64_t period = settings.unit == TraceSettings::Unit::Nanoseconds
                              ? plan.clock.ticks_in(settings.period)
                              : settings.period;
  if (period == 0 || settings.unit == TraceSettings::Unit::Instructions) {
    instructions_per_sample_ = std::max<uint64_t>(period, 1);
  } else {
    period_shift_ = std::bit_width(period) - 1;  // perf rounds it down too
  }
}

void TraceSampler::take(TraceQueue& queue, Tally& tally, SampleSink& sink) {
  constexpr uint64_t kMillisecond = 1'000'000;
  const trace::FlowStep& step = *queue.step();
  TraceDetail detail{step};
  switch (step.kind) {
    case StepKind::Instruction:
      ++tally.instructions;
      if (!plan_.instructions || !ends_period(step, tally)) break;
      measure_speed(tally, tally.instruction_mark, detail);
      send(plan_.instructions, queue,
           tally.instructions - std::exchange(tally.sampled_instructions, tally.instructions),
           detail, sink);
      break;
    case StepKind::Transaction:
      return send(plan_.transactions, queue, 1, detail, sink);
    case StepKind::Write:
      return send(plan_.writes, queue, 1, detail, sink);
    case StepKind::SyncPoint:
      return send(plan_.sync_points, queue, 1, detail, sink);
    case StepKind::Frequency:
      detail.nominal_ratio = plan_.format.nominal_ratio;
      detail.bus_khz = detail.nominal_ratio == 0
                           ? 100'000
                           : plan_.clock.ticks_in(kMillisecond) / detail.nominal_ratio;
      return send(plan_.frequencies, queue, 1, detail, sink);
    default:
      break;
  }
  if (step.branched) take_branch(queue, tally, sink);
}

void TraceSampler::forget(const perfdata::SampleId& thread) {
  for (const bool in_guest : {false, true}) histories_.erase(key_of(thread, in_guest));
}

CallHistory& TraceSampler::history_of(const TraceQueue& queue) {
  const trace::FlowStep& step = *queue.step();
  CallHistory& history = histories_[key_of(queue.id(), step.from_guest)];
  if (step.from_guest) history.enter_space(step.guest_space);
  return history;
}

bool TraceSampler::ends_period(const trace::FlowStep& step, Tally& tally) const {
  if (instructions_per_sample_ != 0)
    return tally.instructions - tally.sampled_instructions >= instructions_per_sample_;
  const uint64_t number = step.ticks >> period_shift_;
  if (number <= tally.period_number) {
    tally.resumes = false;
    return false;
  }
  tally.period_number = number;
  // A period that ended while nothing was traced is not the next instruction's.
  return !std::exchange(tally.resumes, false);
}

void TraceSampler::take_branch(TraceQueue& queue, Tally& tally, SampleSink& sink) {
  const trace::FlowStep& step = *queue.step();
  const bool crosses = step.from_guest != step.to_guest;
  if ((step.flags & trace::kTraceBegin) != 0) tally.resumes = true;
  CallHistory& history = history_of(queue);
  TraceDetail detail{.step = step, .is_branch = true, .depth_before = history.depth()};
  // Host and guest each go on where they were, so an entry or an exit opens no call.
  if (!crosses) history.follow(step, plan_.settings.last_branches);
  detail.depth_after = history.depth();
  if (!plan_.branches || (step.flags & wanted_branches_) == 0) return;

  measure_speed(tally, tally.branch_mark, detail);
  if (!crosses || step.from == 0 || step.to == 0)
    return send_branch(queue, step.from, step.to, detail, sink);
  // A sample belongs to one machine, so each gets its half, as in perf.
  send_branch(queue, step.from, 0, detail, sink);
  detail.instructions = detail.cycles = 0;
  detail.depth_before = detail.depth_after = histories_[key_of(queue.id(), step.to_guest)].depth();
  send_branch(queue, 0, step.to, detail, sink);
}

void TraceSampler::send_branch(TraceQueue& queue, uint64_t from, uint64_t to, TraceDetail detail,
                               SampleSink& sink) {
  if (skips()) return;
  const trace::FlowStep& step = detail.step;
  const TracedContext* view =
      to != 0 ? &queue.view(to, step.to_guest) : &queue.view(from, step.from_guest);
  perfdata::Sample sample{queue.id()};
  sample.ip = to;
  sample.mode = view->mode;
  detail.target = frames_.frame_at(sample.ip, sample.mode, sample, view->spaces);

  if (from != 0) view = &queue.view(from, step.from_guest);
  sample.ip = from;
  sample.address = to;
  sample.mode = view->mode;
  sample.period = 1;
  deliver_(*plan_.branches, sample, *view, detail, sink);
}

void TraceSampler::send(std::optional<size_t> event, TraceQueue& queue, uint64_t period,
                        TraceDetail detail, SampleSink& sink) {
  if (!event || skips()) return;
  const trace::FlowStep& step = detail.step;
  const TracedContext& view = queue.view(step.from, step.from_guest);
  const CallHistory& history = history_of(queue);
  detail.depth_before = detail.depth_after = history.depth();
  perfdata::Sample sample{queue.id()};
  sample.ip = step.from;
  sample.address = step.to;
  sample.mode = view.mode;
  sample.period = period;
  if (plan_.settings.stack_depth > 0) {
    history.write_chain(sample, plan_.settings.stack_depth, chain_);
    sample.callchain = ByteReader(chain_);
  }
  if (plan_.settings.last_branches > 0) {
    history.write_branches(branches_);
    sample.branch_stack = ByteReader(branches_);
  }
  deliver_(*event, sample, view, detail, sink);
}

}  // namespace kvmprof::resolve
