#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/samples/name_pattern.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

// Gives a sample to the outermost function of its stack that matches, as if it had called nothing.
class CalleeCutter {
 public:
  CalleeCutter(const std::string& pattern, resolve::SymbolStore& store)
      : pattern_("--ignore-callees", pattern), store_(store) {}

  // Nothing for a sample that stays as it is, and so for one that was cut before.
  std::optional<resolve::ResolvedSample> cut(const resolve::ResolvedSample& sample);

 private:
  // The empty stack when no frame matches.
  resolve::StackId up_to_match(resolve::StackId stack);
  bool matches(resolve::FrameId frame);

  NamePattern pattern_;
  resolve::SymbolStore& store_;
  std::vector<std::optional<resolve::StackId>> cuts_{resolve::StackId::Empty};  // by stack
  std::vector<std::optional<bool>> matches_;                                    // by function
};

}  // namespace kvmprof::analysis
