// For the commands that lack the option which a note's first sentence names: `top`, `why` and the
// `exits` commands.
#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/ksyms/ksyms_counters.h"
#include "kvmprof/probe/probe_counters.h"
#include "kvmprof/record/record_counters.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/symbols/symbols_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_other_remedies() {
  add_without("--freq", record::kLostSamples,
              "lost {:#sample} ({:.1f}%) to full buffers; raise -m");
  add_without("--freq", record::kMissedSamples,
              "the kernel missed {:#sample} ({:.1f}%) although the buffers had room");
  add_without("--freq", record::kThrottled,
              "the kernel paused sampling {:#time} to keep to kernel.perf_event_max_sample_rate "
              "({}), which root can raise");
  add_without("--freq", resolve::kRecordsAreBeingLost,
              "records are being lost; a larger -m would help");
  add_without(
      "--call-graph", record::kWaitsCutShort,
      "offcpu-time lacks the times at which a buffer was full, and some after them; raise -m");
  add_without("--guest-unwind", probe::kNoKernelForStacks,
              "{}; without one its samples have no names and no stacks");
  // These commands go by tracepoints, which have no frequency.
  add_without("--dsos", resolve::kRecordsWereLost,
              "{:#record} ({:.1f}%) were lost while recording; record with a larger -m");

  add_without("--kallsyms", ksyms::kHostAddressUnknown,
              "no symbols for the host's kernel: its address is unknown, as when kptr_restrict "
              "hides it; run as root with kernel.kptr_restrict at 0 or 1");
  add_without("--kallsyms", ksyms::kHostKallsymsHidden,
              "no symbols for the host's kernel: kptr_restrict hides the addresses in "
              "/proc/kallsyms; run as root with kernel.kptr_restrict at 0 or 1");
  add_without("--kallsyms", analysis::kUnnamedKernel,
              "{:.1f}% of the samples have no name, in the host's kernel (most in {}): run as root "
              "with kernel.kptr_restrict at 0 or 1");

  add_without("--symfs", analysis::kUnnamedStripped,
              "{:.1f}% of the samples have no name, in programs without symbols (most in {}): "
              "install their debug symbols");
  add_without("--symfs", analysis::kUnnamedNoFile,
              "{:.1f}% of the samples have no name, in programs whose files were not found (most "
              "in {}): put back {}, or start the program anew");
  add_without("--symfs", analysis::kUnnamedGuestStripped,
              "{:.1f}% of the samples have no name, in guest programs without symbols (most in "
              "{}): put its debug file at {} on this host");
  add_without("--symfs", symbols::kOtherBuild,
              "no symbols from {}: its build id is {}, but {} was mapped; put that build back, or "
              "start the program anew");

  // Without a recording to read first, nothing tells which files to take from a disk.
  add_without(
      "--input", analysis::kUnnamedGuestNoFile,
      "{:.1f}% of the samples have no name, in guest programs whose files were not found "
      "(most in {}): pass a copy or mount of the guest's file system as --guestroot VM=DIR");
  add_without("--input", analysis::kUnnamedGuestUncached,
              "{:.1f}% of the samples have no name, in guest programs whose symbols were not in "
              "the guest's memory (most in {}): pass a copy or mount of the guest's file system as "
              "--guestroot VM=DIR");
}

}  // namespace kvmprof::cli
