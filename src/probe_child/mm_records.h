#pragma once

#include <atomic>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/tasks/tasks.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/probe/protocol/probe_channel.h"

namespace kvmprof::probe::child {

// Sends the maps of one guest's processes to the recorder.
class MmRecords final : public guest::MmListener {
 public:
  MmRecords(int vmm, clockid_t clock, ProbeOutbox& outbox)
      : vmm_(vmm), clock_(clock), outbox_(outbox) {}

  uint64_t begin_mm() override { return ++last_space_; }

  void add_code(uint64_t mm, const guest::NamedCode& code, uint64_t time) override {
    send(perfdata::GuestMap{vmm_, mm, code.range.start, code.range.end, code.file_offset, code.path,
                            code.file_size, code.build_id},
         time);
  }

  // Every sample that has this number was taken before now, even one that is still on its way.
  void end_mm(uint64_t mm) override { send(perfdata::GuestMmEnd{vmm_, mm}, clock_time(clock_)); }

 private:
  void send(const perfdata::Extension& extension, uint64_t time) {
    ByteBuffer records;
    perfdata::encode_extension(extension, time, records);
    outbox_.add_among_samples(records);
  }

  int vmm_;
  clockid_t clock_;
  ProbeOutbox& outbox_;
  std::atomic<uint64_t> last_space_ = 0;
};

}  // namespace kvmprof::probe::child
