#pragma once

#include <optional>

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_set.h>

#include "kvmprof/analysis/details/particulars.h"
#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "details/branch_history.h"

namespace kvmprof::analysis {

// Does for a profile what an ordinary report never needs: it counts branches or weights in the
// place of samples, finds their particulars, and owns what the ids of rare dimensions point to.
class Examiner {
 public:
  static bool is_needed(const ProfileSettings& settings);

  Examiner(ProfileSettings settings, Filter& filter);

  void for_each_item(const resolve::ResolvedSample& sample, const Profile::ItemVisitor& visit);

  resolve::SymbolStore& store() const { return store_; }
  // Each of these is the same object for equal results, and lasts as long as the examiner.
  const Location* locate(resolve::FrameId frame, const Dimension& of_code);
  Name keep(std::string_view text) { return texts_.intern(text); }
  // What a call graph adds to the frame's name, if anything.
  Name remark(resolve::FrameId frame);

  const BranchTally& branch_tally() const { return tally_; }

 private:
  struct LocationHash {
    size_t operator()(const Location& location) const { return location.hash(); }
  };

  void visit_branches(const resolve::ResolvedSample& sample, Particulars& particulars,
                      const Profile::ItemVisitor& visit);
  std::string trace_of(const resolve::ResolvedSample& sample);

  ProfileSettings settings_;
  Filter& filter_;
  resolve::SymbolStore& store_;
  BranchHistory history_;
  BranchTally tally_;
  std::optional<perfdata::TracepointFormats> tracepoints_;  // if a key shows them
  const resolve::AddressSpace* host_kernel_ = nullptr;      // of the sample being examined
  NamePool texts_;
  absl::node_hash_set<Location, LocationHash> locations_;
  absl::flat_hash_map<std::pair<resolve::FrameId, const Dimension*>, const Location*> located_;
};

// What Dimension::examine looks at.
struct Specimen {
  const perfdata::Sample& fields() const { return sample.fields; }

  const resolve::ResolvedSample& sample;
  const Particulars& particulars;
  Examiner& examiner;
};

}  // namespace kvmprof::analysis
