#pragma once

#include <deque>

#include "machines/machines.h"
#include "traces/trace_extents.h"
#include "traces/traced_code.h"

namespace kvmprof::resolve {

// The trace of one CPU or thread, decoded as far as the step that waits for its turn.
class TraceQueue final : private trace::TraceInput {
 public:
  // `machines_version` must change whenever the machines may have.
  TraceQueue(std::deque<TraceExtent> extents, const TracePlan& plan, Machines& machines,
             const uint64_t& machines_version, TracedCode& code);

  // Null before the first advance(), and at the end.
  const trace::FlowStep* step() const { return step_; }
  void advance();
  // Whether the path is unknown between the last step and this one.
  bool is_in_gap() const { return follows_gap_ || (step_ && step_->kind == kGap); }

  // The thread that runs, and the time of the step.
  const perfdata::SampleId& id() const { return id_; }
  void switch_to(int32_t pid, int32_t tid);
  // Lasts until the next call.
  TracedContext& view(uint64_t address, bool in_guest);

 private:
  static constexpr auto kGap = trace::FlowStep::Kind::Gap;

  // Addresses in one gigabyte are all the kernel's or all a program's, even in a 32-bit guest.
  struct ViewKey {
    uint64_t gigabyte;
    bool in_guest;
    uint64_t machines_version;

    bool operator==(const ViewKey&) const = default;
  };

  std::optional<trace::TracePart> next_part() override;
  const trace::TracedInstruction* instruction_at(uint64_t address, trace::CodeWidth width,
                                                 bool in_guest) override {
    return code_.at(address, width, view(address, in_guest));
  }

  std::deque<TraceExtent> extents_;
  const TracePlan& plan_;
  Machines& machines_;
  const uint64_t& machines_version_;
  TracedCode& code_;
  trace::FlowDecoder decoder_{plan_.format, *this};
  const trace::FlowStep* step_ = nullptr;
  bool follows_gap_ = false;
  perfdata::SampleId id_;
  TracedContext view_;
  std::optional<ViewKey> view_key_;
};

}  // namespace kvmprof::resolve
