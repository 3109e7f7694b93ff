// The sort keys that tell recordings apart.
#include "table/origin_keys.h"

#include <map>
#include <mutex>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/header/recording_labels.h"
#include "kvmprof/resolve/merge/origins.h"

namespace kvmprof::analysis {
namespace {

std::string_view origin_name(uint64_t id) { return *std::bit_cast<Name>(id); }
std::string_view labels_text(uint64_t id) {
  return std::bit_cast<const resolve::LabelSet*>(id)->text;
}

uint64_t labels_id(const resolve::ResolvedSample& sample, const ProfileSettings& /*settings*/) {
  return SampleKey::id_of(sample.task.origin ? sample.task.origin->labels : nullptr);
}

KeyValue value_as_labels(const Cell& cell) {
  return labels_value(std::bit_cast<const resolve::LabelSet*>(cell.id()));
}

Rank by_level_name(const Cell& cell) {
  return cell.id() == 0 ? Rank(1, {}) : Rank(0, cell.dimension.level_name(cell.id()));
}

void print_level_name(const Cell& cell, TextBuffer& out) {
  out.put(cell.id() == 0 ? "-" : cell.dimension.level_name(cell.id()));
}

constexpr auto kOriginDimensions = std::to_array<Dimension>({
    {.name = "host",
     .heading = "Host",
     .extract =
         [](auto& sample, auto&) {
           return SampleKey::id_of(sample.task.origin ? sample.task.origin->host : nullptr);
         },
     .level_name = origin_name,
     .ranks = {by_level_name},
     .print = print_level_name},

    {.name = "label",
     .heading = "Labels",
     .value = value_as_labels,
     .extract = labels_id,
     .level_name = labels_text,
     .ranks = {by_level_name},
     .print = print_level_name},
});

}  // namespace

namespace dimensions {
constinit const Dimension& kHost = kOriginDimensions[0];
constinit const Dimension& kLabel = kOriginDimensions[1];
}  // namespace dimensions

std::span<const Dimension> origin_dimensions() { return kOriginDimensions; }

uint64_t Dimension::value_of_label(uint64_t labels) const {
  const auto* const set = std::bit_cast<const resolve::LabelSet*>(labels);
  return SampleKey::id_of(set ? set->value_of(label_key) : nullptr);
}

// Dimensions are known by their addresses, so these rows are made once each and never change.
const Dimension* dimension_of_label(std::string_view name) {
  std::string_view key = name;
  if (!consume_prefix(key, "label:")) return nullptr;
  std::vector<perfdata::RecordingLabel> none;
  if (const std::string why = perfdata::try_add_label(none, {std::string(key), "x"}); !why.empty())
    fail_usage("{}: {}", printable(name), why);

  static std::mutex mutex;
  static std::map<std::string, Dimension> rows;
  const std::scoped_lock lock(mutex);
  const auto [known, is_new] = rows.try_emplace(std::string(name), dimensions::kLabel);
  Dimension& row = known->second;
  if (is_new) {
    row.name = known->first;
    row.heading = row.label_key = row.name.substr(name.size() - key.size());
    row.value = Dimension::value_as_text;
    row.level_name = origin_name;
  }
  return &row;
}

}  // namespace kvmprof::analysis
