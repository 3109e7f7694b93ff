#pragma once

#include <memory>
#include <string>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/metadata.h"
#include "kvmprof/perfdata/sample.h"

namespace kvmprof {

// The formats of a recording's tracepoints, through libtraceevent. For one thread.
class TracepointFormats {
 public:
  explicit TracepointFormats(Bytes tracing_data);
  ~TracepointFormats();

  // "sched:sched_switch", or nothing when the recording has no format for it.
  std::string name(const Attr& attr) const;
  // The sample's fields as the tracepoint's own format prints them, with names made printable.
  void print(const Attr& attr, const Sample& sample, TextBuffer& out) const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof
