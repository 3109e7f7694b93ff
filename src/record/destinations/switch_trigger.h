#pragma once

#include <chrono>
#include <optional>

#include "kvmprof/base/os/file.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::record {

// Says when SIGUSR2 or the time asks for a new file. Without --switch-output, never.
class SwitchTrigger {
 public:
  using Clock = std::chrono::steady_clock;

  // Blocks the signal for good, so start the command first.
  explicit SwitchTrigger(const std::optional<SwitchSettings>& settings);

  void start_clock();
  // Wait for either.
  int fd() const { return signal_.get(); }
  Clock::time_point deadline() const { return deadline_; }
  bool take_request();

 private:
  std::optional<std::chrono::seconds> interval_;
  UniqueFd signal_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace kvmprof::record
