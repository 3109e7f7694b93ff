#pragma once

#include "records/guest_sample_encoder.h"
#include "records/record_outlet.h"

namespace kvmprof::probe::child {

// Makes records of the looks at a guest's tasks. None may be lost, since later ones build on them.
class WaitRecords final : public guest::WaitListener {
 public:
  WaitRecords(int vmm, const ProbeSampling& event, bool keeps_idle_kernel_threads,
              RecordOutlet outlet)
      : vmm_(vmm),
        encoder_(event, vmm, vmm),
        settings_{encoder_.max_frames(), event.attr.sample_stack_user, keeps_idle_kernel_threads},
        outlet_(std::move(outlet)) {}

  // By which to take the samples.
  const guest::WaitSettings& settings() const { return settings_; }

  void add_look(uint64_t period, std::span<const int32_t> moved, uint64_t time) override {
    encode_extension(perfdata::GuestLook{vmm_, period, {moved.begin(), moved.end()}}, time, batch_);
  }
  void add_sample(const guest::TaskSample& sample, uint64_t time) override {
    constexpr size_t kBatchSize = 64 << 10;
    ByteWriter(batch_).bytes(encoder_.encode(sample, time));
    if (batch_.size() >= kBatchSize) flush();
  }
  void end_all_waits(uint64_t time) {
    encode_extension(perfdata::GuestLook{.machine = vmm_, .ends_all = true}, time, batch_);
    flush();
  }

  void flush() {
    if (!batch_.empty()) outlet_(batch_);
    batch_.clear();
  }

 private:
  int vmm_;
  GuestSampleEncoder encoder_;
  guest::WaitSettings settings_;
  RecordOutlet outlet_;
  ByteBuffer batch_;
};

}  // namespace kvmprof::probe::child
