#pragma once

#include <cstdint>
#include <string>

#include "kvmprof/analysis/exits/exit_profile.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

struct ExitReportSettings {
  analysis::ExitOrder order = analysis::ExitOrder::Count;
  size_t max_rows = SIZE_MAX;
  bool splits_times = false;      // into KVM's, the VMM's and steal
  bool as_perf = false;           // the table of `perf kvm stat`, and nothing else
  std::string whose = "all VMs";  // for that table's heading
};

// Where each vCPU's time went, and below that the exits.
void print_exits(const analysis::ExitFigures& figures, const ExitReportSettings& settings,
                 TextBuffer& out);

// Who ran while each VM's vCPUs waited, and the quotas that throttled it. In a live view each line
// is a comment, and there are fewer.
void print_steal(const analysis::ExitFigures& figures, TextBuffer& out);

// The line of `perf kvm stat live --duration`.
void print_slow_exit(const analysis::GuestExit& exit, uint64_t end, uint64_t time, TextBuffer& out);

}  // namespace kvmprof::output
