#pragma once

#include <atomic>
#include <ctime>

#include "kvmprof/guest/tasks/tasks.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/probe/protocol/probe_channel.h"

namespace kvmprof::probe::child {

// Sends the maps of one guest's processes to the recorder.
class MmRecords final : public guest::SpaceListener {
 public:
  MmRecords(int vmm, clockid_t clock, ProbeOutbox& outbox)
      : vmm_(vmm), clock_(clock), outbox_(outbox) {}

  uint64_t begin_space() override { return ++last_space_; }
  void add_code(uint64_t space, const guest::NamedCode& code, uint64_t time) override;
  void end_space(uint64_t space) override;

 private:
  void send(const perfdata::Extension& extension, uint64_t time);

  int vmm_;
  clockid_t clock_;
  ProbeOutbox& outbox_;
  std::atomic<uint64_t> last_space_ = 0;
};

}  // namespace kvmprof::probe::child
