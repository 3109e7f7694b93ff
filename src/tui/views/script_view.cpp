#include "kvmprof/tui/views/script_view.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/output/script/script_excerpt.h"
#include "kvmprof/tui/terminal/dialogs.h"

#include "views/listing_view.h"

namespace kvmprof::tui {
namespace {

constexpr uint64_t kContext = 10'000'000;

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

}  // namespace

std::string time_text(uint64_t time) {
  TextBuffer text;
  analysis::print_time(time, /*nanoseconds=*/true, text);
  return std::string(text.text());
}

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

}  // namespace kvmprof::tui
