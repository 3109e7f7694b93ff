#include "kvmprof/tui/views/script_view.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/script/script_excerpt.h"

#include "views/listing_view.h"

namespace kvmprof::tui {
namespace {

constexpr uint64_t kContext = 10'000'000;

struct ScriptRequest {
  enum class Detail : uint8_t { Plain, Instructions, SourceLines };

  std::optional<uint64_t> moment;           // a sample's time: 10 ms on either side of it are shown
  std::optional<perfdata::TimeSpan> slice;  // with neither, the whole recording
  std::optional<int32_t> tid;
  std::optional<int32_t> cpu;
  Detail detail = Detail::Plain;
};

std::string time_text(uint64_t time) {
  TextBuffer text;
  analysis::print_time(time, /*nanoseconds=*/true, text);
  return std::string(text.text());
}

std::string title_of(const ScriptRequest& request) {
  std::string title = "Samples";
  if (request.tid) title += fmt::format(" of thread {}", *request.tid);
  if (request.cpu) title += fmt::format(" on CPU {}", *request.cpu);
  if (request.moment) return title + " around " + time_text(*request.moment);
  if (!request.slice) return title;
  return fmt::format("{} from {} to {}", title, time_text(request.slice->first),
                     time_text(request.slice->last));
}

analysis::FilterSettings filter_for(const ScriptRequest& request) {
  analysis::FilterSettings filter;
  if (const std::optional<uint64_t> time = request.moment) {
    filter.times = analysis::TimeRanges(perfdata::TimeSpan{
        *time - std::min(*time, kContext), *time + std::min(UINT64_MAX - *time, kContext)});
  } else if (request.slice) {
    filter.times = analysis::TimeRanges(*request.slice);
  }
  if (request.tid) filter.tids = {*request.tid};
  if (request.cpu) filter.cpus = {*request.cpu};
  return filter;
}

output::ScriptSettings settings_for(ScriptRequest::Detail detail) {
  output::ScriptSettings settings{.nanoseconds = true};
  if (detail == ScriptRequest::Detail::Instructions) settings.fields.parse("+insn,+disasm");
  if (detail == ScriptRequest::Detail::SourceLines) settings.fields.parse("+srcline");
  return settings;
}

output::ScriptExcerpt read_again(Terminal& terminal, const ScriptSource& source,
                                 const ScriptRequest& request) {
  const std::unique_ptr<resolve::SampleStream> stream =
      source.replay([&](unsigned percent) { show_progress(terminal, source.input, percent); });
  output::ScriptExcerpt excerpt = output::read_script_excerpt(
      *stream, filter_for(request), settings_for(request.detail), request.moment.value_or(0));
  if (excerpt.lines.empty()) fail("{} has no such samples", source.input);
  return excerpt;
}

class ScriptView : public ListingView {
 public:
  ScriptView(Terminal& terminal, const ScriptRequest& request, output::ScriptExcerpt excerpt)
      : ListingView(terminal), request_(request), excerpt_(std::move(excerpt)) {
    cursor().resize(excerpt_.lines.size());
    cursor().center_on(excerpt_.focus);
  }

 private:
  std::string title() const override { return title_of(request_); }

  std::string status() const override {
    const bool is_cut = excerpt_.starts_late || excerpt_.ends_early;
    return fmt::format("Line {} of {}{}   / search  n next  N previous  q back",
                       cursor().index() + 1, cursor().size(),
                       is_cut ? " (script prints the rest)" : "");
  }

  std::string text_at(size_t index) const override {
    return (is_chosen(index) ? ">" : " ") + excerpt_.lines[index];
  }

  TextStyle style_at(size_t index) const override { return {.bold = is_chosen(index)}; }

  bool is_chosen(size_t index) const { return request_.moment && index == excerpt_.focus; }

  const ScriptRequest& request_;
  output::ScriptExcerpt excerpt_;
};

// `script --ns` in a view, or the reason why the input cannot be read again.
void show_script(Terminal& terminal, const ScriptSource& source, const ScriptRequest& request) {
  output::ScriptExcerpt excerpt;
  try {
    excerpt = read_again(terminal, source, request);
  } catch (const Error& error) {
    return explain(terminal, title_of(request), error.what());
  }
  ScriptView view(terminal, request, std::move(excerpt));
  terminal.run(view);
}

using Detail = ScriptRequest::Detail;

constexpr std::array<std::pair<Detail, std::string_view>, 3> kDetails = {{
    {Detail::Plain, ""},
    {Detail::Instructions, " with instructions"},
    {Detail::SourceLines, " with source lines"},
}};

void add_each_detail(std::vector<MenuEntry>& entries, std::string_view label, Terminal& terminal,
                     const ScriptSource& recording, ScriptRequest request) {
  for (const auto& [detail, suffix] : kDetails) {
    request.detail = detail;
    entries.push_back({fmt::format("{}{}", label, suffix), [&terminal, &recording, request] {
                         show_script(terminal, recording, request);
                       }});
  }
}

void open_sample(Terminal& terminal, const ScriptSource& recording,
                 const analysis::SampleMark& sample) {
  std::vector<MenuEntry> entries;
  add_each_detail(entries, fmt::format("Show thread {}", sample.tid), terminal, recording,
                  {.moment = sample.time, .tid = sample.tid});
  if (sample.cpu >= 0) {
    add_each_detail(entries, fmt::format("Show CPU {}", sample.cpu), terminal, recording,
                    {.moment = sample.time, .cpu = sample.cpu});
  }
  run_menu(terminal, "Around " + time_text(sample.time), entries);
}

// Comes back to the list after each, since one sample seldom answers the question.
void list_samples(Terminal& terminal, const ScriptSource& recording, const analysis::Row& row) {
  std::vector<std::string> labels;
  labels.reserve(row.samples().size());
  for (const analysis::SampleMark& sample : row.samples()) {
    labels.push_back(fmt::format("{}  tid {}", time_text(sample.time), sample.tid));
    if (sample.cpu >= 0) labels.back() += fmt::format("  cpu {}", sample.cpu);
  }
  std::optional<size_t> choice = 0;
  while ((choice = choose_from_menu(terminal, "Samples", labels, *choice)))
    open_sample(terminal, recording, row.samples()[*choice]);
}

}  // namespace

std::vector<MenuEntry> script_entries(Terminal& terminal, const ScriptSource& recording,
                                      const analysis::Row& row, const analysis::SortKeys& keys,
                                      uint64_t time_quantum) {
  std::vector<MenuEntry> entries;
  if (!row.samples().empty()) {
    entries.push_back({"List " + count_of(row.samples().size(), "sample"),
                       [&] { list_samples(terminal, recording, row); }});
  }
  if (analysis::has(keys, analysis::dimensions::kTime)) {
    const uint64_t start = (*row.key)[analysis::dimensions::kTime];
    const perfdata::TimeSpan slice{start, start + std::min(time_quantum - 1, UINT64_MAX - start)};
    add_each_detail(entries, "Show the time slice at " + time_text(start), terminal, recording,
                    {.slice = slice});
  } else {
    entries.push_back({"Show all samples", [&] { show_script(terminal, recording, {}); }});
  }
  return entries;
}

}  // namespace kvmprof::tui
