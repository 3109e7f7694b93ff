#include "call_graph_syntax.h"

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/cli/options.h"

namespace kvmprof {
namespace {

using Layout = CallGraphSettings::Layout;
using Order = CallGraphSettings::Order;
using Value = CallGraphSettings::Value;

// Any start of a word will do.
template <typename Target, typename T>
bool choose(std::string_view word, std::initializer_list<std::pair<std::string_view, T>> choices,
            Target& target) {
  for (const auto& [name, value] : choices) {
    if (!name.starts_with(word)) continue;
    target = value;
    return true;
  }
  return false;
}

}  // namespace

void CallGraphChoice::parse(std::string_view text) {
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    if (choose<Layout, Layout>(word,
                               {{"none", Layout::None},
                                {"graph", Layout::Graph},
                                {"flat", Layout::Flat},
                                {"fractal", Layout::Fractal},
                                {"folded", Layout::Folded}},
                               settings.layout) ||
        choose<std::optional<Order>, Order>(
            word, {{"caller", Order::Caller}, {"callee", Order::Callee}}, order) ||
        choose<Value, Value>(
            word, {{"percent", Value::Percent}, {"period", Value::Period}, {"count", Value::Count}},
            settings.value)) {
      continue;
    }
    const auto number = parse_decimal(word);
    if (!number || *number < 0) {
      fail_usage(
          "'{}' is none of graph, fractal, flat, folded, none; a threshold and a print limit; "
          "caller, callee; percent, period, count",
          word);
    }
    if (std::exchange(has_threshold, true)) {
      settings.print_limit = integer_value(word, 0, UINT32_MAX);
    } else {
      settings.threshold = *number;
    }
  }
}

CallGraphSettings CallGraphChoice::settings_for(bool children) const {
  CallGraphSettings chosen = settings;
  chosen.order = order.value_or(children ? Order::Caller : Order::Callee);
  return chosen;
}

}  // namespace kvmprof
