#pragma once

#include <map>
#include <optional>
#include <vector>

#include "history/sample_history.h"
#include "history/vm_roster.h"

namespace kvmprof::serve {

// Some of the history's samples, as a stream for the writers of `export`. It copies them in short
// steps on the history's thread. After that it shares nothing, and another thread may have it.
class HistoryReplay final : public resolve::SampleStream {
 public:
  static constexpr std::string_view kOtherSeries = "[other]";

  // Samples that would take more than `max_bytes` to answer with are thinned out at random, and
  // those that stay get longer periods. With an `event`, the others are left out.
  HistoryReplay(const perfdata::Metadata& metadata, const resolve::NamingSettings& naming,
                std::vector<SampleHistory::Stretch> stretches, const VmRoster& roster,
                std::optional<size_t> event, uint64_t max_bytes);

  // False when all is copied.
  bool copy_some();
  // Takes away the names of commands and containers that their machine has no room for, and the
  // stand-ins for names, which hold tids.
  void limit_series(VmRoster& roster, uint64_t now, Diagnostics& diagnostics);
  // One of so many samples was kept.
  uint64_t thinning() const { return thinning_; }

  resolve::SymbolStore& store() override { return names_.store(); }
  void run(resolve::SampleSink& sink) override;

 private:
  struct CopiedTask {
    HeldTask held;
    uint64_t samples = 0;
  };

  void add_owner(const RosterVm& vm);
  void copy(HeldSample sample, const HistorySlice& slice);
  const resolve::RecordedVm* vm_of(resolve::MachineId owner) const;

  Workers workers_{1};
  Diagnostics diagnostics_;
  resolve::MergedStore names_;
  std::optional<size_t> event_;
  uint64_t thinning_;
  std::vector<SampleHistory::Stretch> stretches_;  // that are still to be copied
  std::optional<resolve::NameImporter> importer_;  // from the slice of the last of them
  std::map<resolve::MachineId, const resolve::RecordedVm*> vms_;
  Interner<HeldTask, uint32_t> distinct_tasks_;
  std::vector<CopiedTask> tasks_;
  std::vector<HeldSample> samples_;
  uint64_t draws_ = 0;
};

}  // namespace kvmprof::serve
