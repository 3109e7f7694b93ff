// The formats of `export`.
#pragma once

#include "kvmprof/analysis/flame/flame_timeline.h"
#include "kvmprof/analysis/samples/sample_selection.h"
#include "kvmprof/output/export/export_file.h"

namespace kvmprof::output {

// Each writer runs the selection and writes all of its samples. pprof has labels in place of
// levels.
void write_folded(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                  ExportFile& out);
void write_pprof(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                 ExportFile& out);
void write_firefox(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                   ExportFile& out);

// One event over a span of time, as a server gives it to a scraper.
struct PprofScrape {
  size_t event = 0;
  uint64_t wall_clock_start = 0;  // in nanoseconds since 1970
  uint64_t nanoseconds = 0;
};

// Labels become series there. So none holds a pid, and `vm` is the one for which the work was done.
void write_scraped_pprof(analysis::SampleSelection& samples, const PprofScrape& scrape,
                         ExportFile& out);

// Both files hold one page; the SVG shows a picture until its script runs. `title` is printable.
void write_flame_html(const analysis::FlameTimeline& timeline, std::string_view title,
                      ExportFile& out);
void write_flame_svg(const analysis::FlameTimeline& timeline, std::string_view title,
                     ExportFile& out);

}  // namespace kvmprof::output
