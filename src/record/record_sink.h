#pragma once

#include <optional>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/event_index.h"
#include "kvmprof/perfdata/read/deferred_stacks.h"

#include "rotate/rotating_writer.h"

namespace kvmprof::record {

// Where all records go: the kernel's, and those that we make up in the first event's layout.
// Deferred stacks, which perf 6.1 cannot read, are joined on the way.
class RecordSink {
 public:
  RecordSink(RotatingWriter& files, std::span<const perfdata::Event> events, bool defers_stacks);

  void write(Bytes records);
  void write(const perfdata::Sample& sample, const perfdata::Attr& attr);
  // Without a time, either takes effect ahead of all that follows it in the file.
  void write(const decltype(perfdata::Sideband::what)& what,
             perfdata::SampleId origin = {.pid = 0, .tid = 0, .cpu = 0});
  void write_extension(const perfdata::Extension& extension, uint64_t time = 0);

  void finish_round();
  // Each hands on what waited for user halves: what need wait no longer, or all of it.
  void release_ready();
  void release_all();
  uint64_t incomplete_stacks() const { return deferred_ ? deferred_->incomplete() : 0; }

 private:
  void release(uint64_t overdue);

  RotatingWriter& files_;
  perfdata::Attr attr_;
  uint64_t id_;
  ByteBuffer scratch_;
  perfdata::EventIndex index_;
  std::optional<perfdata::DeferredStacks> deferred_;
  perfdata::RecordBatch released_;
  uint64_t now_ = 0;  // as of the last release
};

}  // namespace kvmprof::record
