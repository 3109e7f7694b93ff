#include "shown_samples.h"

#include <algorithm>
#include <numeric>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/resolve_counters.h"

namespace kvmprof::resolve {
namespace {

constexpr uint32_t kLargestCopy = 65528;
// Of the stacks shown. A few always end early, such as those taken during an exec.
constexpr double kPercentWorthANote = 5;

}  // namespace

void ShownSamples::focus_on(std::optional<Focus> focus, const Stacks& stacks) {
  focus_ = std::move(focus);
  stacks_ = &stacks;
  if (focus_) catalog_.gate_notes();
}

bool ShownSamples::admit(const ResolvedSample& sample) {
  if (!focus_->has_task(sample)) return false;
  const Walk walk = focus_->has_code(sample) ? Walk::AllFiles : Walk::ChosenFiles;
  bool matters = open_gate(sample.frame, walk);
  walks_.resize(stacks_->tops.size());
  for (StackId stack = sample.stack; stack != StackId::Empty && walks_[index_of(stack)] < walk;
       stack = stacks_->tops[stack].callers) {
    walks_[index_of(stack)] = walk;
    matters |= open_gate(stacks_->tops[stack].frame, walk);
  }
  if (matters && sample.task.vm) catalog_.gate_of(*sample.task.vm).open();
  return walk == Walk::AllFiles;
}

// Returns whether the frame is shown.
bool ShownSamples::open_gate(FrameId frame, Walk walk) {
  if (walk == Walk::ChosenFiles && !focus_->has_file(frame)) return false;
  const Dso* const dso = stacks_->frames[frame].dso;
  if (dso && dso->is_out_of_focus()) dso->description().notes->open();
  return true;
}

void ShownSamples::note_stacks(uint32_t copy_size, Diagnostics& diagnostics) const {
  const auto count = [&](StackEnd end) { return ends_[static_cast<size_t>(end)]; };
  const uint64_t unwound = std::reduce(ends_.begin(), ends_.end()) - count(StackEnd::NotUnwound);
  const auto note = [&](const auto& counter, StackEnd end, auto... facts) {
    const double share = percent(count(end), unwound);
    if (share >= kPercentWorthANote) diagnostics.count(counter, share, facts...);
  };
  note(kStacksLackGuestFile, StackEnd::InUnfoundFile);
  note(kStacksLeaveExcerpt, StackEnd::BeyondExcerpt);
  note(kStacksNotInRoot, StackEnd::InFileThatRootsLack);
  if (focus_ && !focus_->has_outer_frames) return;
  copy_size < UserStacks::kSurelyGranted
      ? note(kStacksCut, StackEnd::Cut, copy_size, std::min(4 * copy_size, kLargestCopy))
      : note(kStacksCutAtLimit, StackEnd::Cut, copy_size);
  note(kStacksUnfinished, StackEnd::Failed);
}

}  // namespace kvmprof::resolve
