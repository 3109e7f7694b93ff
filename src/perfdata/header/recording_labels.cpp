#include "kvmprof/perfdata/header/recording_labels.h"

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::perfdata {
namespace {

// Those that kvmprof itself gives to the samples of a pprof profile.
constexpr auto kOwnLabelKeys = std::to_array<std::string_view>(
    {"comm", "container", "guest_cgroup", "guest_comm", "guest_pid", "guest_state", "guest_tid",
     "host", "owner", "pid", "side", "state", "tid", "uuid", "vcpu", "vm"});

// As Prometheus' label names.
std::string objection_to_key(const std::string& key) {
  const auto is_allowed = [](unsigned char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (key.size() > kLongestLabelKey)
    return fmt::format("a key has at most {} characters", kLongestLabelKey);
  if (key.empty() || absl::ascii_isdigit(static_cast<unsigned char>(key.front())) ||
      !std::ranges::all_of(key, is_allowed)) {
    return fmt::format("'{}' is no key: use letters, digits and _, and begin with no digit",
                       printable(key));
  }
  if (key.starts_with("__")) return "keys that begin with __ are reserved, as in Prometheus";
  if (std::ranges::count(kOwnLabelKeys, key) > 0)
    return fmt::format("kvmprof sets the label '{}' itself; choose another key", key);
  return {};
}

std::string objection_to_value(const RecordingLabel& label) {
  // For Prometheus and pprof, an empty value is no label.
  if (label.value.empty()) return fmt::format("the value of '{}' is empty", label.key);
  if (label.value.size() > kLongestLabelValue)
    return fmt::format("the value of '{}' has more than {} bytes", label.key, kLongestLabelValue);
  if (printable(label.value) != label.value) {
    return fmt::format("the value of '{}' has a control character, or is not UTF-8: '{}'",
                       label.key, printable(label.value));
  }
  return {};
}

}  // namespace

std::string try_add_label(std::vector<RecordingLabel>& labels, RecordingLabel label) {
  if (std::string objection = objection_to_key(label.key); !objection.empty()) return objection;
  if (std::string objection = objection_to_value(label); !objection.empty()) return objection;
  const auto place = std::ranges::lower_bound(labels, label.key, {}, &RecordingLabel::key);
  if (place != labels.end() && place->key == label.key)
    return fmt::format("the key '{}' is given twice", label.key);
  if (labels.size() == kMostLabels)
    return fmt::format("a recording has at most {} labels", kMostLabels);
  labels.insert(place, std::move(label));
  return {};
}

}  // namespace kvmprof::perfdata
