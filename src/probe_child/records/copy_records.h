#pragma once

#include <thread>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/tasks/tasks.h"

#include "records/record_outlet.h"

namespace kvmprof::probe::child {

// Sends what was copied of a guest's code to the recorder. The samples that need it have gone
// ahead, and these records overtake them when a reader sorts: by having no time, or an earlier one.
class CopyRecords final : public guest::CopyListener {
 public:
  CopyRecords(int vmm, clockid_t clock, RecordOutlet outlet)
      : vmm_(vmm), clock_(clock), outlet_(std::move(outlet)) {}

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
    send_extension(extension, time, outlet_);
  }

  int vmm_;
  clockid_t clock_;
  RecordOutlet outlet_;
};

// This ends, since the copier gives up on a sample that has waited too long.
inline void finish_copying(guest::GuestTaskReader& tasks, clockid_t clock, uint64_t patience) {
  while (guest::copy_sampled_code(tasks, clock_time(clock), patience)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace kvmprof::probe::child
