// Both kinds of file hold the same page. An SVG file shows a picture until its script runs.
#pragma once

#include <string_view>

#include "kvmprof/analysis/flame/flame_timeline.h"
#include "kvmprof/output/export/export_file.h"

namespace kvmprof::output {

// The title is printable.
void write_flame_html(const analysis::FlameTimeline& timeline, std::string_view title,
                      ExportFile& out);
void write_flame_svg(const analysis::FlameTimeline& timeline, std::string_view title,
                     ExportFile& out);

}  // namespace kvmprof::output
