#pragma once

#include <cstdint>

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

struct AnnotationLayout {
  enum class Figure : uint8_t { Percent, Samples, Period };

  Figure figure = Figure::Percent;
  bool colored = false;
  bool source = true;
  bool line_summary = false;  // also marks each hot instruction with its line
};

// In the layout of `perf annotate --stdio`. The annotation must have lines.
void print_annotation(const analysis::Annotation& annotation, size_t event,
                      const AnnotationLayout& layout, resolve::SymbolStore& store, Output& out);

}  // namespace kvmprof::output
