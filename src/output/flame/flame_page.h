// The files of flame_page/, which the build turns into these texts.
#pragma once

#include <string_view>

namespace kvmprof::output {

extern const std::string_view kFlamePageStyle;
// Good both as HTML and as XML, so that an SVG file can hold it too.
extern const std::string_view kFlamePageBody;
extern const std::string_view kFlamePageScript;

}  // namespace kvmprof::output
