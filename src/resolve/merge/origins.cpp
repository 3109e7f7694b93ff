#include "kvmprof/resolve/merge/origins.h"

#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {

const Origin* Origins::of(const perfdata::Metadata& metadata) {
  Texts labels;
  for (const auto& [key, value] : metadata.labels) labels[printable(key)] = printable(value);
  return intern(printable(metadata.hostname), labels);
}

const Origin* Origins::import(const Origin& origin) {
  Texts labels;
  if (origin.labels) {
    for (const auto& [key, value] : origin.labels->values) labels[key] = *value;
  }
  return intern(origin.host ? *origin.host : "", labels);
}

const Origin* Origins::intern(const std::string& host, const Texts& labels) {
  const auto next = static_cast<uint32_t>(host_numbers_.size());
  const Origin origin{.host = host.empty() ? nullptr : names_.intern(host),
                      .host_number = host_numbers_.try_emplace(host, next).first->second,
                      .labels = labels.empty() ? nullptr : intern(labels)};
  return &origins_.try_emplace({origin.host_number, origin.labels}, origin).first->second;
}

const LabelSet* Origins::intern(const Texts& labels) {
  const auto [known, is_new] = label_sets_.try_emplace(labels);
  LabelSet& set = known->second;
  if (!is_new) return &set;
  for (const auto& [key, value] : labels) {
    set.values[key] = names_.intern(value);
    // Sets are paired by their text, in which a value must not pass for two labels.
    set.text += fmt::format("{}{}={}", set.text.empty() ? "" : ",", key,
                            absl::StrReplaceAll(value, {{"\\", "\\\\"}, {",", "\\,"}}));
  }
  return &set;
}

}  // namespace kvmprof::resolve
