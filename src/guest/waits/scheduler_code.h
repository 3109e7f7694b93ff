#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

// The functions that a kernel marks as __sched: those that switch tasks, and those that wait for
// a lock, a completion, a timer or I/O.
class SchedulerCode {
 public:
  explicit SchedulerCode(const LinuxKernel& kernel)
      : text_{kernel.address_of("__sched_text_start").value_or(GuestVirtual()),
              kernel.address_of("__sched_text_end").value_or(GuestVirtual())},
        entry_(kernel.address_of("schedule").value_or(kernel.text.start)) {
    for (size_t index = 0; index < kernel.symbols.size(); ++index) {
      const PackedSymbols::Entry symbol = kernel.symbols[index];
      if (text_.contains(symbol.address) && !symbol.name.starts_with("__sched_text")) {
        functions_.emplace_back(symbol.address, only_switches(symbol.name));
      }
    }
    std::ranges::sort(functions_);
  }

  // Of `schedule`, which stands for a wait whose place is unknown.
  GuestVirtual entry() const { return entry_; }

  // Drops the frames with which any wait begins, so that the first says what kind this one is.
  void drop_switching_frames(std::vector<uint64_t>& frames) const {
    const auto first = std::ranges::find_if_not(frames, [this](uint64_t frame) {
      const auto after = std::ranges::upper_bound(functions_, std::pair(GuestVirtual(frame), true));
      return text_.contains(GuestVirtual(frame)) && after != functions_.begin() && after[-1].second;
    });
    if (first != frames.end()) frames.erase(frames.begin(), first);
  }

  // As for /proc/PID/wchan, the first frame outside all of these functions.
  std::optional<GuestVirtual> wait_channel(std::span<const uint64_t> frames) const {
    for (const uint64_t frame : frames) {
      if (!text_.empty() && !text_.contains(GuestVirtual(frame))) return GuestVirtual(frame);
    }
    return std::nullopt;
  }

 private:
  // io_schedule is all that marks a wait for I/O.
  static bool only_switches(std::string_view name) {
    return name.find("sched") != std::string_view::npos && !name.starts_with("io_schedule");
  }

  Range<GuestVirtual> text_;
  GuestVirtual entry_;
  std::vector<std::pair<GuestVirtual, bool>> functions_;  // rising, with only_switches()
};

}  // namespace kvmprof::guest
