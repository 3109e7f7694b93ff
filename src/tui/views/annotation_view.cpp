#include "kvmprof/tui/views/annotation_view.h"

#include <algorithm>
#include <utility>

#include "kvmprof/base/text.h"

#include "views/listing_view.h"

namespace kvmprof::tui {
namespace {

class AnnotationView : public ListingView {
 public:
  AnnotationView(Terminal& terminal, const analysis::Annotation& annotation, std::string title)
      : ListingView(terminal), annotation_(annotation), title_(std::move(title)) {
    for (const analysis::AnnotatedLine& line : annotation.lines) {
      if (line.tally.samples > 0) hot_.push_back(&line);
    }
    std::ranges::stable_sort(hot_, std::greater(), [](const analysis::AnnotatedLine* line) {
      return line->tally.period;
    });
    list_lines();
    go_to_hot(0);
  }

  void on_key(KeyCode key) override {
    switch (key) {
      case kKeyTab:
        return go_to_hot(rank_ + 1);
      case kKeyBackTab:
        return go_to_hot(rank_ + hot_.size() - 1);
      case 'H':
        return go_to_hot(0);
      case 's':
        return toggle_source();
      case 'n':
      case 't':
        shows_counts_ = !shows_counts_;
        return;
      default:
        ListingView::on_key(key);
    }
  }

 private:
  std::string title() const override { return title_; }

  std::string status() const override {
    return fmt::format("Tab next hot  H hottest  s {} source  n {}  / search  q back",
                       shows_source_ ? "hide" : "show", shows_counts_ ? "percent" : "counts");
  }

  std::string text_at(size_t index) const override {
    const analysis::AnnotatedLine& line = *shown_[index];
    if (line.kind == analysis::AnnotatedLine::Kind::Source) {
      return fmt::format("{:8} | {:<5} {}", "", line.line, line.text);
    }
    return fmt::format("{:>8} |   {:x}:  {}{}", figure_of(line), line.address, line.encoding,
                       line.text);
  }

  TextStyle style_at(size_t index) const override {
    const analysis::AnnotatedLine& line = *shown_[index];
    if (line.kind == analysis::AnnotatedLine::Kind::Source) return {.color = Color::Cyan};
    return style_of_share(share_of(line));
  }

  double share_of(const analysis::AnnotatedLine& line) const {
    return annotation_.share_of(line.tally);
  }

  std::string figure_of(const analysis::AnnotatedLine& line) const {
    if (line.tally.samples == 0) return "";
    return shows_counts_ ? std::to_string(line.tally.samples)
                         : fmt::format("{:.2f}%", share_of(line));
  }

  void list_lines() {
    shown_.clear();
    for (const analysis::AnnotatedLine& line : annotation_.lines) {
      if (shows_source_ || line.kind == analysis::AnnotatedLine::Kind::Instruction)
        shown_.push_back(&line);
    }
    cursor().resize(shown_.size());
  }

  // Goes to the next shown line when `line` is hidden.
  void go_to(const analysis::AnnotatedLine* line) {
    cursor().center_on(
        static_cast<size_t>(std::ranges::lower_bound(shown_, line) - shown_.begin()));
  }

  void go_to_hot(size_t rank) {
    if (hot_.empty()) return;
    rank_ = rank % hot_.size();
    go_to(hot_[rank_]);
  }

  void toggle_source() {
    const analysis::AnnotatedLine* const here = shown_[cursor().index()];
    shows_source_ = !shows_source_;
    list_lines();
    go_to(here);
  }

  const analysis::Annotation& annotation_;
  std::string title_;
  std::vector<const analysis::AnnotatedLine*> shown_;
  std::vector<const analysis::AnnotatedLine*> hot_;  // the hottest first
  size_t rank_ = 0;
  bool shows_source_ = true;
  bool shows_counts_ = false;
};

}  // namespace

void show_annotation(Terminal& terminal, const analysis::Annotation& annotation,
                     resolve::Symbolizer& symbolizer) {
  const std::string_view name = symbolizer.name(annotation.function);
  const Name dso = symbolizer.function(annotation.function).dso;
  std::string title =
      fmt::format("{} in {}  {}", count_of(annotation.total.samples, "sample"),
                  name.empty() ? "unnamed code" : name, dso ? std::string_view(*dso) : "");
  if (annotation.lines.empty()) return explain(terminal, title, annotation.why_no_code);
  AnnotationView view(terminal, annotation, std::move(title));
  terminal.run(view);
}

}  // namespace kvmprof::tui
