#include "kvmprof/analysis/samples/sample_selection.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {
namespace {

using Visitor = std::function<void(const resolve::ResolvedSample&)>;

}  // namespace

std::vector<size_t> find_events(const std::string& name,
                                const std::vector<perfdata::Event>& events) {
  std::vector<size_t> exact;
  std::vector<size_t> longer;
  for (size_t index = 0; index < events.size(); ++index) {
    std::string_view rest = events[index].name;
    if (!consume_prefix(rest, name)) continue;
    if (rest.empty()) exact.push_back(index);
    if (rest.starts_with(':') || rest.starts_with('/')) longer.push_back(index);
  }
  const auto all = std::views::transform(events, [](auto& event) { return printable(event.name); });
  if (exact.empty() && longer.empty())
    fail("the recording has no event '{}'; it has: {}", printable(name), join(all, ", "));
  return exact.empty() ? longer : exact;
}

SampleSelection::SampleSelection(resolve::SampleStream& stream, const FilterSettings& filter,
                                 const std::vector<std::string>& event_names)
    : stream_(stream),
      filter_(filter, store_),
      chosen_(store_.metadata().events.size(), event_names.empty()),
      counts_(chosen_.size()) {
  for (const std::string& name : event_names) {
    for (const size_t event : find_events(name, store_.metadata().events)) chosen_[event] = true;
  }
}

std::string SampleSelection::name_of(size_t shown_event) const {
  return printable(wall_clock_ ? WallClock::kName : store_.metadata().events[shown_event].name);
}

void SampleSelection::for_each(const Visitor& visit) {
  run([&](const resolve::ResolvedSample& sample) {
    if (filter_.hides(sample.frame) || !filter_.selects(sample)) return;
    ++counts_[shown_as(sample.event)];
    coverage_.add(sample.frame, sample.task.vm);
    if (!wall_clock_) return visit(sample);
    resolve::ResolvedSample renamed = sample;
    renamed.task.comm = wall_clock_->name_of_thread(sample);
    visit(renamed);
  });
}

Profile SampleSelection::count(ProfileSettings settings) {
  if (wall_clock_)
    settings.name_thread = std::bind_front(&WallClock::name_of_thread, &*wall_clock_);
  Profile profile(std::move(settings), filter_, chosen_.size());
  run([&](const resolve::ResolvedSample& sample) { profile.on_sample(sample); });
  profile.for_each([&](const Profile::Entry& entry, const Counts& counts) {
    if (entry.selected) counts_[shown_as(entry.event)] += counts.samples;
  });
  coverage_ = profile.name_coverage();
  return profile;
}

std::vector<size_t> SampleSelection::events() const {
  std::vector<size_t> events;
  for (size_t event = 0; event < counts_.size(); ++event) {
    if (counts_[event] > 0) events.push_back(event);
  }
  return events;
}

uint64_t SampleSelection::size() const { return std::reduce(counts_.begin(), counts_.end()); }

// Without a reference on both clocks, the file was last written at about the last sample.
uint64_t SampleSelection::wall_clock_start() const {
  constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
  const perfdata::Metadata& metadata = store_.metadata();
  if (times_.first != 0 && metadata.clock_data)
    return metadata.clock_data->wall_ns + times_.first - metadata.clock_data->clock_ns;
  const uint64_t end = static_cast<uint64_t>(metadata.file.modified) * kNanosecondsPerSecond;
  if (times_.first == 0) return end;
  return end - std::min(end, metadata.sample_times.value_or(times_).last - times_.first);
}

void SampleSelection::run(const Visitor& visit) {
  const auto take = [&](const resolve::ResolvedSample& sample) {
    if (!chosen_[sample.event] || !filter_.in_scope(sample.fields)) return;
    if (const uint64_t time = sample.fields.time; time != 0)
      times_ = {times_.first == 0 ? time : std::min(times_.first, time),
                std::max(times_.last, time)};
    if (!wall_clock_ || wall_clock_->counts(sample, filter_.selects(sample))) visit(sample);
  };
  resolve::SampleVisitor sink(take, filter_.focus(chosen_));
  sink.names_later = true;
  stream_.run(sink);
  if (wall_clock_) wall_clock_->note_gaps();
  std::vector<resolve::FrameId> shown;
  for (uint32_t index = 0; const resolve::Frame& frame : store_.stacks().frames.values()) {
    if (frame.dso && !frame.dso->is_out_of_focus()) shown.push_back(resolve::FrameId{index});
    ++index;
  }
  // Under a filter, a file that is shown may still have units of DWARF that are not.
  store_.symbolizer().load_symbols(shown, std::span(shown).first(sink.focus() ? 0 : shown.size()));
}

}  // namespace kvmprof::analysis
