#pragma once

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/tasks/tasks.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/probe/protocol/probe_channel.h"

namespace kvmprof::probe::child {

// Sends what was copied of a guest's code to the recorder. The samples that need it have gone
// ahead, and these records overtake them when a reader sorts: by having no time, or an earlier one.
class CopyRecords final : public guest::CopyListener {
 public:
  CopyRecords(int vmm, clockid_t clock, ProbeOutbox& outbox)
      : vmm_(vmm), clock_(clock), outbox_(outbox) {}

  void add_excerpt(uint64_t file, Bytes image) override {
    send(perfdata::GuestFileExcerpt{vmm_, file, std::string(as_text(image))}, 0);
  }
  void add_file_code(uint64_t file, FileOffset offset, Bytes code) override {
    send(perfdata::GuestFileCode{vmm_, file, offset.value, std::string(as_text(code))}, 0);
  }
  void add_jit_names(uint64_t mm, std::string_view lines, bool replaces, uint64_t time) override {
    send(perfdata::GuestJitNames{vmm_, mm, replaces, std::string(lines), clock_time(clock_)},
         time - 1);
  }
  void add_generated_code(uint64_t mm, uint64_t address, Bytes code, uint64_t time) override {
    send(perfdata::GuestGeneratedCode{vmm_, mm, address, std::string(as_text(code))}, time - 1);
  }

 private:
  void send(const perfdata::Extension& extension, uint64_t time) {
    ByteBuffer records;
    perfdata::encode_extension(extension, time, records);
    outbox_.send(ProbeMessage::Sample, records);
  }

  int vmm_;
  clockid_t clock_;
  ProbeOutbox& outbox_;
};

}  // namespace kvmprof::probe::child
