#pragma once

#include <string>

#include "kvmprof/resolve/store/symbolizer.h"

namespace kvmprof::analysis {

// All unnamed code of a file goes by the file's name.
inline std::string name_of_code(resolve::FunctionId id, resolve::Symbolizer& symbolizer) {
  const resolve::Function& function = symbolizer.function(id);
  if (function.has_label()) return std::string(symbolizer.name(id));
  if (!function.dso) return "[unknown]";
  return function.dso->starts_with('[') ? *function.dso : "[" + *function.dso + "]";
}

}  // namespace kvmprof::analysis
