#include "flame/flame_colors.h"

#include <algorithm>

#include <fmt/core.h>

namespace kvmprof::output {

std::string css_color(uint32_t rgb) { return fmt::format("#{:06x}", rgb); }

size_t realm_of(const analysis::FlameLabel& label) {
  const auto* const last = kFlameRealms.end() - 1;
  const auto* const found =
      std::ranges::find(kFlameRealms.begin(), last, label.mode, &FlameRealm::mode);
  return static_cast<size_t>(found - kFlameRealms.begin());
}

uint32_t color_of(const analysis::FlameLabel& label) {
  constexpr uint32_t kShades = 5;
  constexpr uint32_t kStepsToWhite = 12;
  const uint32_t rgb = kFlameRealms[realm_of(label)].rgb;
  if (label.mode == perfdata::CpuMode::Unknown && label.kind != analysis::FlameLabel::Kind::Command)
    return rgb;

  uint32_t sum = 0;
  for (const char c : label.name) sum += static_cast<unsigned char>(c);
  const uint32_t shade =
      label.kind == analysis::FlameLabel::Kind::Command ? kShades : sum % kShades;
  uint32_t lighter = 0;
  for (const int shift : {16, 8, 0}) {
    const uint32_t part = rgb >> shift & 0xff;
    lighter |= (part + (0xff - part) * shade / kStepsToWhite) << shift;
  }
  return lighter;
}

uint32_t color_of_change(double percentage_points) {
  return std::ranges::find_if(
             kFlameChanges,
             [&](const FlameChange& change) { return 100 * percentage_points < change.below; })
      ->rgb;
}

}  // namespace kvmprof::output
