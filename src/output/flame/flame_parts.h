// What flame_files.cpp puts together.
#pragma once

#include <string>
#include <string_view>

#include "kvmprof/analysis/flame/flame_timeline.h"

namespace kvmprof::output {

// The files of page/, which the build turns into texts. The body is good both as HTML and as XML,
// so that an SVG file can hold it too.
extern const std::string_view kFlamePageStyle;
extern const std::string_view kFlamePageBody;
extern const std::string_view kFlamePageScript;

// What page/profile.js reads: base64, so that no name can end the element that holds it.
std::string pack_flame_data(const analysis::FlameTimeline& timeline, std::string_view title);

}  // namespace kvmprof::output
