// A copy of a recording that has more to say about its code.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::inject {

enum class BuildIdScope : uint8_t { None, Sampled, Mapped };

struct InjectionSettings {
  std::string input = "-";
  std::string output = "-";
  bool jit = false;  // needs build ids, since a table of only its files would hide the others
  BuildIdScope build_ids = BuildIdScope::None;
  symbols::SearchPaths paths;
  std::function<void(unsigned percent)> on_progress;  // of the first pass
};

// Returns the entries that it added to the table of build ids.
std::vector<perfdata::BuildIdEntry> inject(const InjectionSettings& settings,
                                           Diagnostics& diagnostics);

}  // namespace kvmprof::inject
