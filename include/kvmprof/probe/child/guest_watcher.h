#pragma once

#include <ctime>
#include <optional>
#include <string>

#include "kvmprof/probe/client/probe.h"

namespace kvmprof::probe {

struct WatcherSettings {
  int vmm = 0;
  std::string label;  // what notes call the VM
  clockid_t clock = CLOCK_MONOTONIC;
  std::optional<guest::GuestUnwind> unwind;  // nothing when no stacks are taken
  bool reads_tasks = false;
  bool just_started = false;  // so that it is no news when no kernel runs yet
};

// The probe's watcher. Until the recording ends it follows the guest's kernel and modules, sends a
// WatchReport after each look, and keeps the tracers' plan up to date.
void watch_guest(const WatcherSettings& settings, ProbeLink& link);

}  // namespace kvmprof::probe
