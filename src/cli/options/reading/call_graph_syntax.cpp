#include "options/reading/call_graph_syntax.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/options.h"

namespace kvmprof::cli {
namespace {

using Layout = analysis::CallGraphSettings::Layout;
using Order = analysis::CallGraphSettings::Order;
using Key = analysis::CallGraphSettings::Key;
using BranchValue = analysis::CallGraphSettings::Value;

template <typename T>
using Choices = std::initializer_list<std::pair<std::string_view, T>>;

// Any start of a word will do.
template <typename T, typename Target>
bool choose_by_prefix(std::string_view word, Choices<T> choices, Target& target) {
  for (const auto& [name, value] : choices) {
    if (!name.starts_with(word)) continue;
    target = value;
    return true;
  }
  return false;
}

bool apply_word(std::string_view word, CallGraphChoice& choice) {
  const Choices<Layout> layouts = {{"none", Layout::None},
                                   {"graph", Layout::Graph},
                                   {"flat", Layout::Flat},
                                   {"fractal", Layout::Fractal},
                                   {"folded", Layout::Folded}};
  const Choices<Order> orders = {{"caller", Order::Caller}, {"callee", Order::Callee}};
  const Choices<Key> keys = {
      {"function", Key::Function}, {"address", Key::Address}, {"srcline", Key::Srcline}};
  const Choices<BranchValue> values = {{"percent", BranchValue::Percent},
                                       {"period", BranchValue::Period},
                                       {"count", BranchValue::Count}};
  return choose_by_prefix(word, layouts, choice.settings.layout) ||
         choose_by_prefix(word, orders, choice.order) ||
         choose_by_prefix(word, keys, choice.settings.key) ||
         choose_by_prefix(word, values, choice.settings.value);
}

}  // namespace

void CallGraphChoice::parse(std::string_view text) {
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    if (apply_word(word, *this)) continue;
    const auto number = parse_decimal(word);
    if (!number || *number < 0) {
      fail_usage(
          "'{}' is none of graph, fractal, flat, folded, none; a threshold and a print limit; "
          "caller, callee; function, address, srcline; percent, period, count",
          word);
    }
    if (std::exchange(has_threshold, true)) {
      settings.print_limit = integer_value(word, 0, UINT32_MAX);
    } else {
      settings.threshold = *number;
    }
  }
}

analysis::CallGraphSettings CallGraphChoice::settings_for(bool children) const {
  analysis::CallGraphSettings chosen = settings;
  chosen.order = order.value_or(children ? Order::Caller : Order::Callee);
  return chosen;
}

}  // namespace kvmprof::cli
