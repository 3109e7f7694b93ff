#include "merge/sample_relay.h"

#include <utility>

#include "kvmprof/resolve/merge/merged_header.h"

namespace kvmprof::resolve {

SampleRelay::SampleRelay(Route route)
    : route_(std::move(route)), lead_(lead_of_wall_clock(route_.from.metadata())) {}

void SampleRelay::on_sample(const ResolvedSample& sample) {
  const perfdata::Sample& fields = sample.fields;
  samples_.push_back({fields.time, sample.period, fields.ip, fields.pid, fields.tid, fields.cpu,
                      tasks_.intern({sample.task}), sample.frame, sample.stack,
                      route_.events[sample.event], fields.mode});
  if (samples_.size() >= route_.capacity) flush();
}

void SampleRelay::flush() {
  if (samples_.empty()) return;
  read_names();
  route_.await_turn();
  is_passing_ = has_passed_any_ = true;
  pass_on();
  is_passing_ = false;
}

// Reading symbols and DWARF is most of the work, so it is done while others have their turns.
void SampleRelay::read_names() {
  std::vector<FrameId> frames;
  for (; named_frames_ < route_.from.stacks().frames.size(); ++named_frames_)
    frames.push_back(static_cast<FrameId>(named_frames_));
  Symbolizer& symbolizer = route_.from.symbolizer();
  symbolizer.load_symbols(frames);
  for (const FrameId frame : frames) symbolizer.levels(frame, route_.to.lines());
}

void SampleRelay::pass_on() {
  if (!lead_) lead_ = time_of_last_write(route_.from.metadata()) - samples_.back().time;
  route_.to.store().vm_lives().copy_vcpu_threads(route_.from.vm_lives());
  std::vector<Task> tasks;
  tasks.reserve(tasks_.size());
  for (const HeldTask& held : tasks_.values()) tasks.push_back(importer_.import(held.task));
  tasks_ = {};

  perfdata::Sample fields;
  for (; !samples_.empty(); samples_.pop_front()) {
    const HeldSample& held = samples_.front();
    fields.time = held.time == 0 ? 0 : held.time + *lead_;
    fields.period = held.period;
    fields.ip = held.ip;
    fields.pid = held.pid;
    fields.tid = held.tid;
    fields.cpu = held.cpu;
    fields.mode = held.mode;
    route_.sink.on_sample({fields, held.event, held.period, tasks[held.task],
                           importer_.import(held.frame), importer_.import(held.stack)});
  }
}

}  // namespace kvmprof::resolve
