// The sentence for each counter and status line of the other modules.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/text.h"

namespace kvmprof::cli {

// A whole number in a sentence: "{}" gives 3, "{:#sample}" 3 samples and "{:size}" 3 B.
struct Quantity {
  uint64_t value = 0;
};

class Wording {
  template <typename T>
  using Shown = std::conditional_t<std::is_integral_v<T>, Quantity, T>;

 public:
  // For a command with these options. With none, each counter has its first sentence.
  explicit Wording(std::vector<std::string> option_names = {});

  // The compiler checks the sentence against the counter's facts.
  template <typename... Facts>
  void add(const Counter<Facts...>& counter, fmt::format_string<Shown<Facts>...> sentence) {
    sentences_[counter.name] = sentence;
  }

  // Replaces the counter's sentence in a command that lacks the option.
  template <typename... Facts>
  void add_without(std::string_view option, const Counter<Facts...>& counter,
                   fmt::format_string<Shown<Facts>...> sentence) {
    if (!option_names_.empty() && std::ranges::count(option_names_, option) == 0)
      sentences_[counter.name] = sentence;
  }

  std::string word(const Diagnostic& diagnostic) const;

 private:
  void add_recording();  // events, record, kvm, guest and probe
  void add_reading();    // perfdata, resolve, symbols and ksyms
  void add_analysis();   // analysis and output
  void add_counting();
  void add_http();
  void add_serve();
  void add_other_remedies();

  std::vector<std::string> option_names_;
  std::map<std::string_view, fmt::string_view> sentences_;
};

}  // namespace kvmprof::cli

template <>
struct fmt::formatter<kvmprof::cli::Quantity> {
  constexpr const char* parse(format_parse_context& context) {
    const std::string_view rest(context.begin(), context.end());
    style = rest.substr(0, rest.find('}'));
    return context.begin() + style.size();
  }
  auto format(kvmprof::cli::Quantity quantity, format_context& context) const {
    return fmt::format_to(context.out(), "{}",
                          style.empty()     ? std::to_string(quantity.value)
                          : style == "size" ? kvmprof::human_size(quantity.value)
                                            : kvmprof::count_of(quantity.value, style.substr(1)));
  }

  std::string_view style;
};
