#include "wording/wording.h"

#include <fmt/args.h>

#include "kvmprof/base/error.h"

namespace kvmprof::cli {

Wording::Wording(std::vector<std::string> option_names) : option_names_(std::move(option_names)) {
  add(kRepeatsLeftOut, "further notes of the kind '{}' are left out for a while");
  add_recording();
  add_reading();
  add_analysis();
  add_counting();
  add_http();
  add_serve();
  add_other_remedies();
}

std::string Wording::word(const Diagnostic& diagnostic) const {
  // tools/lint makes sure that each counter has a sentence.
  const auto sentence = sentences_.find(diagnostic.counter);
  KVMPROF_CHECK(sentence != sentences_.end());
  fmt::dynamic_format_arg_store<fmt::format_context> facts;
  for (const Fact& fact : diagnostic.facts) {
    std::visit([&]<typename T>(const T& value) { facts.push_back(Shown<T>{value}); }, fact);
  }
  const std::string text = fmt::vformat(sentence->second, facts);
  return diagnostic.subject.empty() ? text : diagnostic.subject + ": " + text;
}

}  // namespace kvmprof::cli
