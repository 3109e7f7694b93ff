#pragma once

#include <optional>
#include <string>

#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/surroundings.h"

namespace kvmprof::analysis {

// What the rare dimensions need of a sample and cannot take from its numbers. Only what a profile's
// keys ask for is filled in. It may outlast the record.
struct Particulars {
  // The same in the store of a later epoch.
  void import(resolve::StoreImporter& importer) {
    if (data) data = importer.import(*data);
    if (!branch) return;
    branch->source.frame = importer.import(branch->source.frame);
    branch->target.frame = importer.import(branch->target.frame);
  }

  std::optional<resolve::ResolvedBranch> branch;  // that is counted in the sample's place
  std::optional<resolve::FrameId> data;
  uint64_t mapping_size = 0;  // around the code
  std::optional<std::string> trace;
};

}  // namespace kvmprof::analysis
