#pragma once

#include <atomic>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/tasks/tasks.h"

#include "records/record_outlet.h"

namespace kvmprof::probe::child {

// Sends the maps of one guest's processes to the recorder.
class MmRecords final : public guest::MmListener {
 public:
  MmRecords(int vmm, clockid_t clock, RecordOutlet outlet)
      : vmm_(vmm), clock_(clock), outlet_(std::move(outlet)) {}

  uint64_t begin_mm() override { return ++last_mm_; }

  void add_code(uint64_t mm, const guest::NamedCode& code, uint64_t time) override {
    send(perfdata::GuestMap{vmm_, mm, code.range.start, code.range.end, code.file_offset, code.path,
                            code.file_size, code.build_id, code.file, code.outer_path},
         time);
  }

  // Every sample that has this number was taken before now, even one that is still on its way.
  void end_mm(uint64_t mm) override { send(perfdata::GuestMmEnd{vmm_, mm}, clock_time(clock_)); }

 private:
  void send(const perfdata::Extension& extension, uint64_t time) {
    send_extension(extension, time, outlet_);
  }

  int vmm_;
  clockid_t clock_;
  RecordOutlet outlet_;
  std::atomic<uint64_t> last_mm_ = 0;
};

}  // namespace kvmprof::probe::child
