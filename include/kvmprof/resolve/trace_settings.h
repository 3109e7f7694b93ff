#pragma once

#include <cstdint>

namespace kvmprof::resolve {

// Which samples to make of a hardware trace: what the letters of --itrace say.
struct TraceSettings {
  enum class Unit : uint8_t { Instructions, Ticks, Nanoseconds };

  bool instructions = false;
  uint64_t period = 100'000;  // zero for each instruction
  Unit unit = Unit::Nanoseconds;
  bool branches = false;
  bool calls = false;  // with either of these two, no other branches
  bool returns = false;
  bool transactions = false;
  bool writes = false;
  bool power = false;
  // Whether a sink hears of gaps, and of these two kinds among them. Notes tell of all.
  bool errors = false;
  bool overflow_errors = true;
  bool loss_errors = true;
  size_t stack_depth = 0;
  size_t last_branches = 0;
  uint64_t skipped_samples = 0;
  bool ignores_time = false;
};

}  // namespace kvmprof::resolve
