#include "kvmprof/output/script/script_excerpt.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

uint64_t last_time_of(const std::vector<perfdata::TimeSpan>& times) {
  return times.empty() ? UINT64_MAX : std::ranges::max(times, {}, &perfdata::TimeSpan::last).last;
}

size_t footprint(const std::string& line) { return sizeof(std::string) + line.size(); }

class ExcerptReader : public resolve::SampleSink {
 public:
  ExcerptReader(resolve::SymbolStore& store, const analysis::FilterSettings& filter,
                const ScriptSettings& settings, uint64_t focus_time, size_t reach)
      : filter_(filter, store),
        printer_(make_script_printer(store, filter_, settings, text_, printed_)),
        focus_time_(focus_time),
        last_time_(last_time_of(filter.times.spans_in(store.metadata()))),
        reach_(reach) {}

  void on_sample(const resolve::ResolvedSample& sample) override {
    past_end_ = sample.fields.time > last_time_;
    if (excerpt_.ends_early) return;
    text_.clear();
    printer_->on_sample(sample);
    if (text_.size() == 0) return;
    if (bytes_after_ == 0 && sample.fields.time < focus_time_) {
      bytes_before_ += take_lines();
      drop_oldest();
      excerpt_.focus = excerpt_.lines.size();
    } else if (bytes_after_ <= reach_) {
      bytes_after_ += take_lines();
    } else {
      excerpt_.ends_early = true;
    }
  }

  bool has_enough() const override { return past_end_ || excerpt_.ends_early; }

  ScriptExcerpt take() {
    if (excerpt_.focus > 0 && excerpt_.focus == excerpt_.lines.size()) --excerpt_.focus;
    return std::move(excerpt_);
  }

 private:
  size_t take_lines() {
    size_t bytes = 0;
    for (std::string_view text = text_.text(); !text.empty();) {
      std::string& line = excerpt_.lines.emplace_back(take_until(text, '\n'));
      std::ranges::replace(line, '\t', ' ');
      bytes += footprint(line);
    }
    return bytes;
  }

  void drop_oldest() {
    for (; bytes_before_ > reach_; excerpt_.lines.pop_front()) {
      bytes_before_ -= footprint(excerpt_.lines.front());
      excerpt_.starts_late = true;
    }
  }

  analysis::Filter filter_;
  TextBuffer text_;
  analysis::NameCoverage printed_;
  std::unique_ptr<resolve::SampleSink> printer_;
  uint64_t focus_time_;
  uint64_t last_time_;
  size_t reach_;
  ScriptExcerpt excerpt_;
  size_t bytes_before_ = 0;
  size_t bytes_after_ = 0;
  bool past_end_ = false;
};

}  // namespace

ScriptExcerpt read_script_excerpt(resolve::SampleStream& stream,
                                  const analysis::FilterSettings& filter,
                                  const ScriptSettings& settings, uint64_t focus_time,
                                  size_t reach) {
  ExcerptReader reader(stream.store(), filter, settings, focus_time, reach);
  stream.run(reader);
  return reader.take();
}

}  // namespace kvmprof::output
