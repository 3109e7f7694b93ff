#include "kvmprof/resolve/merge/origins.h"

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {

const Origin* Origins::of(const perfdata::Metadata& metadata) {
  Texts labels;
  for (const auto& [key, value] : metadata.labels) labels[printable(key)] = printable(value);
  return intern(printable(metadata.hostname), labels);
}

const Origin* Origins::import(const Origin& origin) {
  Texts labels;
  for (const auto& [key, value] : origin.values) labels[key] = *value;
  return intern(origin.host ? *origin.host : "", labels);
}

const Origin* Origins::intern(const std::string& host, const Texts& labels) {
  const auto [known, is_new] = origins_.try_emplace({host, labels});
  Origin& origin = known->second;
  if (!is_new) return &origin;
  if (!host.empty()) origin.host = names_.intern(host);
  std::string all;
  for (const auto& [key, value] : labels) {
    origin.values[key] = names_.intern(value);
    all += fmt::format("{}{}={}", all.empty() ? "" : ",", key, value);
  }
  if (!all.empty()) origin.labels = names_.intern(all);
  return &origin;
}

}  // namespace kvmprof::resolve
