#pragma once

#include <optional>
#include <string_view>

#include "kvmprof/analysis/table/call_tree.h"
#include "kvmprof/base/choices.h"

namespace kvmprof::cli {

// What `report -g` has said so far.
struct CallGraphChoice {
  static ChoiceNames words();
  // Words in any order, such as "fractal,2,callee". Throws UsageError.
  void parse(std::string_view text);
  // Unless the user chose, the order follows --children.
  analysis::CallGraphSettings settings_for(bool children) const;

  analysis::CallGraphSettings settings;
  std::optional<analysis::CallGraphSettings::Order> order;
};

}  // namespace kvmprof::cli
