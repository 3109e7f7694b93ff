#include "mm_records.h"

#include "kvmprof/base/os/clock_time.h"

namespace kvmprof::probe::child {

void MmRecords::add_code(uint64_t space, const guest::NamedCode& code, uint64_t time) {
  send(perfdata::GuestMap{.machine = vmm_,
                          .space = space,
                          .start = code.range.start,
                          .end = code.range.end,
                          .file_offset = code.file_offset,
                          .path = code.path,
                          .file_size = code.file_size,
                          .build_id = code.build_id},
       time);
}

// Every sample that has this number was taken before now, even one that is still on its way.
void MmRecords::end_space(uint64_t space) {
  send(perfdata::GuestSpaceEnd{.machine = vmm_, .space = space}, clock_time(clock_));
}

void MmRecords::send(const perfdata::Extension& extension, uint64_t time) {
  ByteBuffer records;
  perfdata::encode_extension(extension, time, records);
  outbox_.add_among_samples(records);
}

}  // namespace kvmprof::probe::child
