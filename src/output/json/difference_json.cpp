#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/output/json/json_reports.h"

#include "json/json_parts.h"

namespace kvmprof::output {
namespace {

// The baseline has nothing to be compared with, and a row that it lacks has only a delta.
void write_compared_side(const analysis::Difference& difference,
                         const analysis::Difference::Line& line, size_t side,
                         const analysis::Computation& chosen, JsonWriter& json) {
  using Kind = analysis::Computation::Kind;
  const uint64_t period = line.periods[side].value_or(0);
  const uint64_t before = line.periods.front().value_or(0);
  const auto compute = [&](Kind kind) {
    return static_cast<double>(
        difference.compute({kind, chosen.baseline_weight, chosen.weight}, line, side));
  };
  json.key("period").value(period);
  json.key("percent").value(
      percent(period, side == 0 ? difference.baseline_total : difference.totals[side]));
  if (side == 0) return;
  json.key("delta_percent").value(compute(Kind::Delta));
  json.key("ratio").value_if(before != 0, compute(Kind::Ratio));
  if (chosen.kind == Kind::WeightedDiff)
    json.key("weighted_diff").value_if(line.periods.front().has_value(), compute(chosen.kind));
}

void write_compared_line(const analysis::Difference& difference,
                         const analysis::Difference::Line& line,
                         const std::vector<analysis::KeyValue>& values,
                         const DifferenceLayout& layout, JsonWriter& json) {
  json.key("keys").object([&] {
    for (size_t index = 0; index < values.size(); ++index)
      write_key_value(values[index], json.key(json_key_of(*layout.keys[index].dimension)));
  });
  json.key("sides").array([&] {
    for (size_t side = 0; side < line.periods.size(); ++side) {
      const auto write = [&] {
        write_compared_side(difference, line, side, layout.computation, json);
      };
      line.periods[side] ? json.object(write) : json.null();
    }
  });
}

}  // namespace

void print_differences_as_json(const std::vector<analysis::Difference>& differences,
                               const analysis::RowValues& values, const DifferenceLayout& layout,
                               Output& out) {
  constexpr JsonWriter::Spread kOneLine = JsonWriter::Spread::OneLine;
  JsonWriter json(out);
  const auto write_table = [&](const analysis::Difference& difference) {
    const auto write_line = [&](const analysis::Difference::Line& line) {
      write_compared_line(difference, line, values.at(line.names), layout, json);
      out.flush_if_full();
    };
    json.key("event").value(difference.event);
    json.key("periods").values(difference.totals, kOneLine);
    json.key("rows").objects(difference.lines, write_line, kOneLine);
  };
  json.object([&] {
    json.key("sides").objects(
        layout.legend, [&](const std::string& label) { json.key("name").value(label); }, kOneLine);
    write_sort_keys(layout.keys, json);
    json.key("tables").objects(differences, write_table);
  });
}

}  // namespace kvmprof::output
