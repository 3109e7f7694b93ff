#pragma once

#include "kvmprof/perfdata/extension.h"
#include "kvmprof/perfdata/writer.h"

namespace kvmprof {

// Where all records go: the kernel's, and those that we make up in the first event's layout.
class RecordSink {
 public:
  RecordSink(Writer& writer, const Event& first_event)
      : writer_(writer), attr_(first_event.attr), id_(first_event.ids.front()) {}

  void write(Bytes records) { writer_.write(records); }
  void write(const Sample& sample, const Attr& attr);
  // Without a time, either takes effect ahead of all that follows it in the file.
  void write(const decltype(Sideband::what)& what,
             SampleId origin = {.pid = 0, .tid = 0, .cpu = 0});
  void write_extension(const Extension& extension, uint64_t time = 0);

 private:
  Writer& writer_;
  Attr attr_;
  uint64_t id_;
  ByteBuffer scratch_;
};

}  // namespace kvmprof
