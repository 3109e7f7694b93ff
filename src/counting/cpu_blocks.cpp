#include "cpu_blocks.h"

#include <map>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::counting {
namespace {

// A letter and a number for each level, from the outermost on.
using CpuPosition = std::vector<std::pair<char, int>>;

int node_in(const std::string& cpu_folder) {
  for (const std::string& entry : list_directory(cpu_folder)) {
    if (std::string_view name = entry; consume_prefix(name, "node"))
      return parse_integer<int>(name).value_or(0);
  }
  return 0;
}

CpuPosition position_of(int cpu, analysis::Aggregation aggregation, const std::string& sysfs) {
  using enum analysis::Aggregation;
  if (aggregation == Whole) return {};
  if (aggregation == Cpu) return {{'C', cpu}};
  const std::string folder = fmt::format("{}/devices/system/cpu/cpu{}", sysfs, cpu);
  if (aggregation == Node) return {{'N', node_in(folder)}};
  const auto number = [&](std::string_view file) {
    const std::string text = read_line(fmt::format("{}/topology/{}", folder, file));
    return std::max(parse_integer<int>(text).value_or(0), 0);
  };
  CpuPosition position{{'S', number("physical_package_id")}};
  if (aggregation != Socket) position.emplace_back('D', number("die_id"));
  if (aggregation == Core) position.emplace_back('C', number("core_id"));
  return position;
}

}  // namespace

std::vector<CpuBlock> group_cpus(const std::vector<int>& cpus, analysis::Aggregation aggregation,
                                 const std::string& sysfs) {
  std::map<CpuPosition, std::vector<int>> positions;
  for (const int cpu : cpus) positions[position_of(cpu, aggregation, sysfs)].push_back(cpu);
  std::vector<CpuBlock> blocks;
  for (auto& [position, members] : positions) {
    std::vector<std::string> levels;
    for (const auto& [letter, number] : position)
      levels.push_back(fmt::format("{}{}", letter, number));
    blocks.push_back({join(levels, "-"), std::move(members)});
  }
  return blocks;
}

}  // namespace kvmprof::counting
