// The colours of flame graphs, as CSS writes them. The page gets them with its data.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kvmprof/analysis/flame/flame_tree.h"
#include "kvmprof/analysis/samples/mode_labels.h"

namespace kvmprof::output {

struct FlameRealm {
  perfdata::CpuMode mode;
  uint32_t rgb;
  std::string_view name = analysis::label_of(mode).name;
};

// The host is warm and guests are cool. The last is for all else, and is not in the legend.
constexpr std::array<FlameRealm, 5> kFlameRealms = {{
    {perfdata::CpuMode::Kernel, 0xf58f6e},
    {perfdata::CpuMode::User, 0xf8cf62},
    {perfdata::CpuMode::GuestKernel, 0x6fb4ec},
    {perfdata::CpuMode::GuestUser, 0x83d69a},
    {perfdata::CpuMode::Unknown, 0xc9d0d8},
}};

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

std::string css_color(uint32_t rgb);
// An index into kFlameRealms.
size_t realm_of(const analysis::FlameLabel& label);
// The realm's colour, in a shade that goes by the label's name, so that neighbours stand apart.
uint32_t color_of(const analysis::FlameLabel& label);
uint32_t color_of_change(double percentage_points);

}  // namespace kvmprof::output
