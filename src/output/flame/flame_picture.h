#pragma once

#include <string>
#include <string_view>

#include "kvmprof/analysis/flame/flame_timeline.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// For printable text, between tags.
std::string escape_markup(std::string_view text);

// An SVG file's opening tag, and a still picture of the first event.
void start_flame_picture(const analysis::FlameTimeline& timeline, std::string_view title,
                         TextBuffer& out);

}  // namespace kvmprof::output
