#include "options/reading/chosen_inputs.h"

#include <algorithm>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/perfdata/header/recording_labels.h"

#include "options/reading/default_input.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

void refuse_pipe(const std::string& path, std::string_view where) {
  if (std::error_code missing; path == "-" || std::filesystem::is_other(path, missing)) {
    fail_usage("{} is a pipe, which cannot be read {}; save it to a file first",
               path == "-" ? "standard input" : printable(path), where);
  }
}

bool meets(const std::string& path, const InputConditions& conditions) {
  if (conditions.empty()) return true;
  refuse_pipe(path, "with --label or --on-host");
  Diagnostics unheard;
  return conditions.hold_for(output::open_recording_or_bundle(path, nullptr, unheard)->metadata());
}

}  // namespace

void InputConditions::declare_labels(Options& options) {
  options.value("--label", "KEY=VALUE", "only the recordings with this label",
                [this](std::string_view text) { add_label(text); });
  options.repeatable();
  options.yield_abbreviations();
}

void InputConditions::declare_hosts(Options& options) {
  options.value("--on-host", "LIST", "only the recordings that were made on these hosts",
                names_into(hosts));
  options.repeatable();
  options.yield_abbreviations();
}

void InputConditions::add_label(std::string_view text) {
  const size_t sign = text.find('=');
  if (sign == std::string_view::npos) fail_usage("expected KEY=VALUE, not '{}'", printable(text));
  const perfdata::RecordingLabel label{std::string(text.substr(0, sign)),
                                       std::string(text.substr(sign + 1))};
  std::vector<perfdata::RecordingLabel> none;
  if (const std::string why = perfdata::try_add_label(none, label); !why.empty())
    fail_usage("{}", why);
  labels.push_back(label);
}

bool InputConditions::hold_for(const perfdata::Metadata& metadata) const {
  const auto has_its_key = [&](const perfdata::RecordingLabel& wanted) {
    const auto own = std::ranges::find(metadata.labels, wanted.key, &perfdata::RecordingLabel::key);
    return own != metadata.labels.end() && std::ranges::count(labels, *own) > 0;
  };
  return std::ranges::all_of(labels, has_its_key) &&
         (hosts.empty() || std::ranges::count(hosts, metadata.hostname) > 0);
}

std::string InputConditions::text() const {
  std::vector<std::string> words;
  words.reserve(labels.size() + 1);
  for (const auto& [key, value] : labels) words.push_back(fmt::format("--label {}={}", key, value));
  if (!hosts.empty()) words.push_back("--on-host " + join(hosts, ","));
  return printable(join(words, " "));
}

ChosenInputs::ChosenInputs(const Arguments& paths, const InputConditions& conditions,
                           Messages& messages)
    : list_("", paths, messages),
      name_(paths.size() == 1 ? paths.front()
                              : fmt::format("{} and {} more", paths.front(), paths.size() - 1)) {
  for (size_t index = 0; index < list_.size(); ++index) {
    if (list_.size() > 1) refuse_pipe(list_[index], "among several recordings");
    try {
      if (meets(list_[index], conditions)) chosen_.push_back(index);
    } catch (const Error& error) {
      if (list_.size() == 1) throw;
      messages.note("left out: {}", error.what());
    }
  }
  if (chosen_.empty()) {
    fail("{}: no recording fits {}; 'kvmprof report --sort host,label' shows what they have",
         printable(name_), conditions.text());
  }
  if (!are_several()) name_ = (*this)[0];
}

bool ChosenInputs::lists(const std::string& path) const {
  for (size_t index = 0; index < list_.size(); ++index) {
    if (std::error_code none; std::filesystem::equivalent(path, list_[index], none)) return true;
  }
  return false;
}

void ChosenInputs::refuse_if(bool is_asked, std::string_view what) const {
  if (!is_asked || !are_several()) return;
  fail_usage("{} needs a single recording, and {} are merged by name; give just one, such as {}",
             what, size(), printable((*this)[0]));
}

Arguments input_paths(const std::string& input, const Arguments& operands, const Context& context) {
  Arguments paths = operands;
  if (!input.empty()) {
    paths.insert(paths.begin(), input);
  } else if (paths.empty() || (context.kvm && context.kvm->names_file)) {
    paths.insert(paths.begin(), default_input(context));
  }
  return paths;
}

}  // namespace kvmprof::cli
