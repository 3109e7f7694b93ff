#pragma once

#include <string>
#include <string_view>

#include "kvmprof/analysis/flame/flame_timeline.h"

namespace kvmprof::output {

// What flame_page/profile.js reads. It is base64, so no name can end the element that holds it.
std::string pack_flame_data(const analysis::FlameTimeline& timeline, std::string_view title);

}  // namespace kvmprof::output
