#pragma once

#include <memory>
#include <vector>

#include "kvmprof/analysis/details/particulars.h"
#include "kvmprof/analysis/samples/profile.h"

namespace kvmprof::live {

// The samples of one epoch, together with the store that names them.
class ProfileSnapshot : public resolve::SampleSink {
 public:
  ProfileSnapshot(std::shared_ptr<resolve::SymbolStore> store,
                  const analysis::ProfileSettings& settings,
                  const analysis::FilterSettings& filter = {});

  void on_sample(const resolve::ResolvedSample& sample) override;
  std::optional<resolve::Focus> focus() override { return filter_.focus(); }
  // Copies seven of every eight samples, which is how perf top fades. A chain of snapshots so holds
  // about eight intervals' worth however long it gets, and none depends on an earlier one.
  void add_faded(ProfileSnapshot& earlier);

  resolve::SymbolStore& store() { return *store_; }
  analysis::Filter& filter() { return filter_; }
  const analysis::Profile& profile() const { return profile_; }
  uint64_t samples() const { return samples_; }

 private:
  // Stands for all samples with one key, whichever dimensions the key has.
  struct Exemplar {
    perfdata::Sample fields;
    resolve::Task task;
    resolve::FrameId frame;
    std::optional<analysis::Particulars> particulars;
  };

  void add(const resolve::ResolvedSample& sample, const analysis::Counts& counts,
           const analysis::Particulars* particulars, std::optional<bool> selected = {});
  void add_other_commands(size_t event, const analysis::Counts& counts);

  std::shared_ptr<resolve::SymbolStore> store_;
  analysis::Filter filter_;
  analysis::Filter counted_;  // of the tasks that count in the totals: any command's, as in perf
  analysis::Profile profile_;
  std::vector<analysis::Counts> of_other_commands_;  // by event
  std::vector<std::optional<Exemplar>> exemplars_;   // by key
  uint64_t samples_ = 0;
  uint64_t spared_ = 0;  // samples that were copied since one was last dropped
};

}  // namespace kvmprof::live
