#pragma once

#include <cstdint>
#include <span>

#include "kvmprof/analysis/annotate/annotation.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

struct AnnotationLayout {
  enum class Figure : uint8_t { Percent, Samples, Period };

  Figure figure = Figure::Percent;
  bool colored = false;
  bool source = true;
  bool line_summary = false;  // also marks each hot instruction with its line
  bool full_paths = false;
  bool hit_counts = false;  // a list of the sampled addresses comes first
  bool compact = false;     // as `perf annotate --stdio2`, with labels in the place of addresses
};

// One function's annotation for one of the events that stand side by side.
struct AnnotatedEvent {
  size_t event = 0;
  analysis::Annotation annotation;
};

// In the layouts of `perf annotate`. All columns must have the same lines, and some.
void print_annotation(std::span<const AnnotatedEvent> columns, const AnnotationLayout& layout,
                      resolve::SymbolStore& store, Output& out);

}  // namespace kvmprof::output
