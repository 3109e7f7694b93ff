#include "kvmprof/resolve/merge/merged_header.h"

#include <algorithm>
#include <ctime>
#include <span>

#include "kvmprof/base/error.h"

namespace kvmprof::resolve {
namespace {

std::optional<perfdata::TimeSpan> told_times(const perfdata::Metadata& recording) {
  const auto& times = recording.sample_times;
  return times && times->first != 0 && times->first <= times->last ? times : std::nullopt;
}

}  // namespace

uint64_t time_of_last_write(const perfdata::Metadata& recording) {
  return (static_cast<uint64_t>(recording.file.modified) * 1'000'000'000) +
         recording.file.modified_ns.value_or(0);
}

std::optional<uint64_t> lead_of_wall_clock(const perfdata::Metadata& recording) {
  if (const auto lead = recording.wall_lead()) return lead;
  const auto times = told_times(recording);
  return times ? std::optional(time_of_last_write(recording) - times->last) : std::nullopt;
}

void MergedHeader::add(const perfdata::Metadata& recording) {
  using perfdata::Metadata;
  for (const auto field :
       {&Metadata::hostname, &Metadata::os_release, &Metadata::arch, &Metadata::cpu_description}) {
    if (recordings_ == 0) metadata_.*field = recording.*field;
    if (metadata_.*field != recording.*field) (metadata_.*field).clear();
  }
  if (recordings_ == 0) metadata_.labels = recording.labels;
  std::erase_if(metadata_.labels, [&](const perfdata::RecordingLabel& label) {
    return std::ranges::count(recording.labels, label) == 0;
  });
  add_events(recording);
  add_times(recording);
  ++recordings_;
}

std::optional<std::vector<uint16_t>> MergedHeader::events_of(
    const perfdata::Metadata& recording) const {
  std::vector<uint16_t> indices;
  for (const EventKey& key : keys_of(recording)) {
    const auto found = events_.find(key);
    if (found == events_.end()) return std::nullopt;
    indices.push_back(found->second);
  }
  return indices;
}

std::vector<MergedHeader::EventKey> MergedHeader::keys_of(const perfdata::Metadata& recording) {
  std::map<std::string_view, size_t> namesakes;
  std::vector<EventKey> keys;
  keys.reserve(recording.events.size());
  for (const perfdata::Event& event : recording.events)
    keys.emplace_back(event.name, namesakes[event.name]++);
  return keys;
}

// A group's members must follow its leader, so a group stays one only if all of it is new.
void MergedHeader::add_events(const perfdata::Metadata& recording) {
  const std::vector<EventKey> keys = keys_of(recording);
  const auto is_known = [&](const EventKey& key) { return events_.contains(key); };
  std::vector<perfdata::Event>& all = metadata_.events;
  size_t group_end = 0;
  for (size_t index = 0; index < keys.size(); ++index) {
    perfdata::Event event = recording.events[index];
    if (is_known(keys[index])) {
      all[events_[keys[index]]].attr.sample_type |= event.attr.sample_type;
      continue;
    }
    if (all.size() == UINT16_MAX)
      fail("the recordings have more than {} events by name; give fewer at once", UINT16_MAX);
    const auto group =
        std::span(keys).subspan(index, std::min(event.group_size, keys.size() - index));
    if (event.leader == index && std::ranges::none_of(group, is_known))
      group_end = index + group.size();
    const bool keeps_group = index < group_end;
    event.leader = all.size() - (keeps_group ? index - event.leader : 0);
    if (!keeps_group) event.group_size = 1;
    event.ids.clear();
    events_[keys[index]] = static_cast<uint16_t>(all.size());
    all.push_back(std::move(event));
  }
}

// Of an unfinished recording only the end is known, which will do unless it is the first.
void MergedHeader::add_times(const perfdata::Metadata& recording) {
  if (!recording.wall_lead()) ++undated_;
  metadata_.clock_data = perfdata::ClockData{.clock_id = CLOCK_REALTIME};
  const auto told = told_times(recording);
  // A whole recording of ours that tells no times has no samples, as from an idle rotation.
  const bool is_whole =
      recording.file.has(perfdata::Feature::Hostname) && !recording.file.pipe_format;
  if (!told && is_whole && recording.wall_lead()) return;
  const uint64_t lead = lead_of_wall_clock(recording).value_or(0);
  const uint64_t written = time_of_last_write(recording);
  const perfdata::TimeSpan span = told ? perfdata::TimeSpan{told->first + lead, told->last + lead}
                                       : perfdata::TimeSpan{written, written};
  if (!times_ || span.first < times_->first) knows_start_ = told.has_value();
  const perfdata::TimeSpan before = times_.value_or(span);
  times_ = {std::min(before.first, span.first), std::max(before.last, span.last)};
  metadata_.sample_times = knows_start_ ? times_ : std::nullopt;
}

}  // namespace kvmprof::resolve
