#include "options/reading/call_graph_syntax.h"

#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/cli/parse/options.h"

namespace kvmprof::cli {
namespace {

using Layout = analysis::CallGraphSettings::Layout;
using Order = analysis::CallGraphSettings::Order;
using Key = analysis::CallGraphSettings::Key;
using BranchValue = analysis::CallGraphSettings::Value;

constexpr auto kLayouts = std::to_array<Choice<Layout>>({{"none", Layout::None},
                                                         {"graph", Layout::Graph},
                                                         {"flat", Layout::Flat},
                                                         {"fractal", Layout::Fractal},
                                                         {"folded", Layout::Folded}});
constexpr auto kCallOrders =
    std::to_array<Choice<Order>>({{"caller", Order::Caller}, {"callee", Order::Callee}});
constexpr auto kNodeKeys = std::to_array<Choice<Key>>(
    {{"function", Key::Function}, {"address", Key::Address}, {"srcline", Key::Srcline}});
constexpr auto kBranchValues =
    std::to_array<Choice<BranchValue>>({{"percent", BranchValue::Percent},
                                        {"period", BranchValue::Period},
                                        {"count", BranchValue::Count}});

// Any start of a word will do.
bool choose_by_prefix(std::string_view word, const auto& choices, auto& target) {
  for (const auto& [name, value] : choices) {
    if (!name.starts_with(word)) continue;
    target = value;
    return true;
  }
  return false;
}

bool apply_word(std::string_view word, output::TableChoices& choices) {
  analysis::CallGraphSettings& settings = choices.histogram.call_graph;
  return choose_by_prefix(word, kLayouts, settings.layout) ||
         choose_by_prefix(word, kCallOrders, choices.call_graph_order) ||
         choose_by_prefix(word, kNodeKeys, settings.key) ||
         choose_by_prefix(word, kBranchValues, settings.value);
}

}  // namespace

ChoiceNames call_graph_words() {
  ChoiceNames all = choice_names(kLayouts);
  for (const auto& names :
       {choice_names(kCallOrders), choice_names(kNodeKeys), choice_names(kBranchValues)}) {
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

void parse_call_graph_style(std::string_view text, output::TableChoices& choices) {
  analysis::CallGraphSettings& settings = choices.histogram.call_graph;
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    if (apply_word(word, choices)) continue;
    const auto number = parse_decimal(word);
    if (!number || *number < 0) refuse_choice(word, call_graph_words());
    if (std::exchange(has_threshold, true)) {
      settings.print_limit = integer_value(word, 0, UINT32_MAX);
    } else {
      settings.threshold = *number;
    }
  }
}

}  // namespace kvmprof::cli
