#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/analysis/exits/exit_profile.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

struct ExitReportSettings {
  analysis::ExitOrder order = analysis::ExitOrder::Count;
  size_t max_rows = SIZE_MAX;
  bool as_perf = false;           // the table of `perf kvm stat`, and nothing else
  std::string whose = "all VMs";  // for that table's heading
};

// Where each vCPU's time went, and below that the exits.
void print_exits(const analysis::ExitProfile& profile, const ExitReportSettings& settings,
                 TextBuffer& out);

// The line of `perf kvm stat live --duration`.
void print_slow_exit(const analysis::GuestExit& exit, uint64_t end, uint64_t time, TextBuffer& out);

}  // namespace kvmprof::output
