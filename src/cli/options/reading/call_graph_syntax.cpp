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

bool apply_word(std::string_view word, CallGraphChoice& choice) {
  return choose_by_prefix(word, kLayouts, choice.settings.layout) ||
         choose_by_prefix(word, kCallOrders, choice.order) ||
         choose_by_prefix(word, kNodeKeys, choice.settings.key) ||
         choose_by_prefix(word, kBranchValues, choice.settings.value);
}

}  // namespace

ChoiceNames CallGraphChoice::words() {
  ChoiceNames all = choice_names(kLayouts);
  for (const auto& names :
       {choice_names(kCallOrders), choice_names(kNodeKeys), choice_names(kBranchValues)}) {
    all.insert(all.end(), names.begin(), names.end());
  }
  return all;
}

void CallGraphChoice::parse(std::string_view text) {
  bool has_threshold = false;
  for (const std::string_view word : split(text, ',')) {
    if (apply_word(word, *this)) continue;
    const auto number = parse_decimal(word);
    if (!number || *number < 0) refuse_choice(word, words());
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
