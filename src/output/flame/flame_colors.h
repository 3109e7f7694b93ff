// The colours of flame graphs, as CSS writes them. The page gets them with its data.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include "kvmprof/analysis/flame/flame_tree.h"
#include "kvmprof/analysis/samples/mode_labels.h"

namespace kvmprof::output {

struct FlameRealm {
  perfdata::CpuMode mode;
  uint32_t rgb;
  std::string_view name = analysis::label_of(mode).name;
};

// The host is warm and guests are cool. The last two are for waits and for all else.
constexpr std::array<FlameRealm, 6> kFlameRealms = {{
    {perfdata::CpuMode::Kernel, 0xf58f6e},
    {perfdata::CpuMode::User, 0xf8cf62},
    {perfdata::CpuMode::GuestKernel, 0x6fb4ec},
    {perfdata::CpuMode::GuestUser, 0x83d69a},
    {perfdata::CpuMode::Unknown, 0xbfa3e6, "waiting"},
    {perfdata::CpuMode::Unknown, 0xc9d0d8},
}};
constexpr size_t kWaitingRealm = kFlameRealms.size() - 2;

// A realm without a name is not in the legend.
inline auto flame_realms(bool with_waits) {
  auto realms = kFlameRealms;
  if (!with_waits) realms[kWaitingRealm].name = {};
  return realms;
}

// For a share that has changed by less than `below` hundredths of a percentage point.
struct FlameChange {
  int below;
  std::string_view name;
  uint32_t rgb;
};

constexpr std::array<FlameChange, 9> kFlameChanges = {{
    {-1000, "−10", 0x5b9be0},
    {-300, "−3", 0x84b6ea},
    {-100, "−1", 0xabcef2},
    {-30, "−0.3", 0xcde2f7},
    {30, "same", 0xe2e3e5},
    {100, "+0.3", 0xfad7d0},
    {300, "+1", 0xf8b8ab},
    {1000, "+3", 0xf4937f},
    {INT32_MAX, "+10 points of share", 0xee6c55},
}};

inline std::string css_color(uint32_t rgb) { return fmt::format("#{:06x}", rgb); }

// An index into kFlameRealms.
inline size_t realm_of(const analysis::FlameLabel& label) {
  if (label.waits) return kWaitingRealm;
  for (size_t realm = 0; realm < kWaitingRealm; ++realm) {
    if (kFlameRealms[realm].mode == label.mode) return realm;
  }
  return kFlameRealms.size() - 1;
}

// The realm's colour, in a shade that goes by the label's name, so that neighbours stand apart.
inline uint32_t color_of(const analysis::FlameLabel& label) {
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

inline uint32_t color_of_change(double percentage_points) {
  return std::ranges::find_if(
             kFlameChanges,
             [&](const FlameChange& change) { return 100 * percentage_points < change.below; })
      ->rgb;
}

}  // namespace kvmprof::output
