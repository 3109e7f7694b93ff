#include "kvmprof/tui/browser/browser.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/tui/terminal/dialogs.h"
#include "kvmprof/tui/terminal/list_cursor.h"
#include "kvmprof/tui/views/annotation_view.h"
#include "kvmprof/tui/views/flame_view.h"

#include "browser/table_outline.h"
#include "browser/zoom_stack.h"

namespace kvmprof::tui {
namespace {

using ZoomKind = ZoomStack::Kind;

constexpr int kSidewaysStep = 16;

constexpr std::string_view kBrowserHelp = R"(Up Down PgUp PgDn Space Home End
              move
< >           scroll sideways
Tab BackTab   the next event, the one before
Enter         open or close the line; the menu, if there is nothing to open
+             open or close the line
e c           open or close all of this row
E C           open or close all rows
m Right       the row's menu: annotation, zoom, samples, time slice
d t v         zoom into the row's DSO, thread or VM, or out of it
k             zoom into the kernel
Left Esc      zoom out, drop the filter, go back to the events
/             show only symbols that contain a text
a             annotate the function
f             the flame graph of what is shown
L             set the percent limit
F             percentages of all samples, or of those zoomed into
H             show or hide the headings
i             the recording's header
P             write what is shown to perf.hist.N
? h F1        this help
q             quit
)";

// The heaviest row's kernel, so that in a guest it is the guest's.
Name find_kernel(std::span<const analysis::Row> rows, const resolve::SymbolStore& store) {
  for (const analysis::Row& row : rows) {
    const Name dso = row.location->dso;
    const resolve::Dso* const known = store.dso_called(dso);
    if (known && known->kind() == resolve::Dso::Kind::Kernel) return dso;
    if (dso && base_name(*dso).starts_with("vmlinux")) return dso;
    if (const Name lower = find_kernel(row.below(), store)) return lower;
  }
  return nullptr;
}

class Browser : public View {
 public:
  Browser(Terminal& terminal, TableSource& source, BrowserSettings settings)
      : terminal_(terminal), source_(source), settings_(std::move(settings)) {
    rebuild();
    lists_events_ = tables_.size() > 1;
  }

  void draw(Terminal& /*terminal*/) override {
    lists_events_ ? draw_events() : draw_rows();
    if (terminal_.height() > 2) terminal_.put_status(status());
  }

  void on_key(KeyCode key) override {
    message_.clear();
    try {
      if (key == 'q') return close();
      if (key == '?' || key == 'h' || key == kKeyF1)
        return page_text(terminal_, "Keys", fmt::format("{}{}", kBrowserHelp, source_.help()));
      lists_events_ ? on_event_key(key) : on_row_key(key);
    } catch (const Error& error) {
      message_ = error.what();
    }
  }

  bool on_tick(bool in_front) override {
    const TableSource::News news = source_.poll();
    if (news == TableSource::News::End) close();
    has_news_ |= news == TableSource::News::Tables;
    if (!in_front || !std::exchange(has_news_, false)) return false;
    drop_tables();
    source_.refresh(settings_);
    rebuild();
    return true;
  }

 private:
  const analysis::Table& table() const { return tables_[events_.index()]; }
  Subject subject() { return outline_.empty() ? Subject() : outline_.at_cursor().subject(); }

  void drop_tables() {
    outline_.clear();
    layout_.reset();
    if (!tables_.empty()) shown_event_ = table().events.front();
    tables_.clear();
  }

  void rebuild() {
    drop_tables();
    tables_ = analysis::build_tables(source_.profile(), settings_.histogram, source_.filter(),
                                     source_.store());
    for (analysis::Table& table : tables_)
      table.rows.resize(std::min(table.rows.size(), settings_.max_rows));
    events_.resize(tables_.size());
    for (size_t index = 0; index < tables_.size(); ++index) {
      if (tables_[index].events.front() == shown_event_) events_.move_to(index);
    }
    lay_out();
  }

  void lay_out() {
    outline_.clear();
    if (tables_.empty()) return;
    layout_.emplace(table(), settings_.report, filter_, source_.store());
    outline_.fill(layout_->make_nodes());
  }

  std::string narrowing() const {
    return zooms_.describe() + (filter_.empty() ? "" : ", filter: " + filter_);
  }

  std::string status() const {
    if (!message_.empty()) return message_;
    std::vector<std::string> parts;
    // Here rather than in the title, which a narrow terminal cuts off.
    if (!narrowing().empty()) parts.push_back(narrowing().substr(2));
    if (std::string own = source_.status(); !own.empty()) parts.push_back(std::move(own));
    if (std::ranges::any_of(source_.store().vms(), &resolve::RecordedVm::guessed_stacks))
      parts.emplace_back("scanned guest stacks are guesses");
    parts.emplace_back("Press '?' for help");
    return join(parts, " | ");
  }

  void draw_events() {
    terminal_.put_title("Available samples");
    const int top = terminal_.height() > 2 ? 1 : 0;
    events_.draw(top, terminal_.height() - 2 * top, [&](size_t index, int line, bool at_cursor) {
      terminal_.put_padded(line, 0,
                           output::describe_samples(tables_[index], source_.store().metadata()),
                           {.reverse = at_cursor});
    });
  }

  // In a low terminal the rows go before the heading, and then before the bars.
  void draw_rows() {
    if (tables_.empty()) return terminal_.put_title("No samples yet");
    const int bars = terminal_.height() > 2 ? 1 : 0;
    int line = bars;
    if (bars > 0) {
      terminal_.put_title(fmt::format("{}, Event count (approx.): {}",
                                      output::describe_samples(table(), source_.store().metadata()),
                                      table().total().period));
    }
    if (shows_heading_ && terminal_.height() > 3)
      terminal_.put(line++, -first_column_, layout_->heading(), {.bold = true});
    if (outline_.empty()) terminal_.put(line, 0, "  No row matches");
    widest_ = 0;
    outline_.visit_screen(
        static_cast<size_t>(terminal_.height() - bars - line),
        [&](OutlineNode& node, bool at_cursor) { draw_node(node, line++, at_cursor); });
  }

  void draw_node(OutlineNode& node, int line, bool at_cursor) {
    const OutlineNode::Text text = node.text();
    const TextStyle style = at_cursor ? kCursorStyle : TextStyle();
    const std::string lead = fmt::format("{:{}}{}", "", text.indent, node.sign());
    const std::string whole = lead + text.figures + text.label;
    terminal_.put_padded(line, -first_column_, whole, style);
    if (!at_cursor)
      terminal_.put(line, text.indent + 1 - first_column_, text.figures,
                    style_of_share(text.share));
    widest_ = std::max(widest_, cells_of(whole));
  }

  void on_event_key(KeyCode key) {
    if (key == kKeyEnter || key == kKeyRight) {
      show_event(events_.index());
    } else if (key == kKeyEscape) {
      confirm_exit();
    } else if (!events_.on_key(key)) {
      source_.on_key(key, terminal_);
    }
  }

  void on_row_key(KeyCode key) {
    if (outline_.empty()) return on_table_key(key);
    OutlineNode& node = outline_.at_cursor();
    switch (key) {
      case kKeyEnter:
        return node.can_open() ? node.toggle() : open_menu();
      case '+':
        return node.toggle();
      case 'e':
      case 'c':
        return outline_.set_row_open(key == 'e');
      case 'E':
      case 'C':
        return outline_.set_all_open(key == 'E');
      case 'm':
      case kKeyRight:
        return open_menu();
      case 'a':
        return annotate();
      case 'f':
        return open_flame_graph();
      case 'k':
        return zoom_into_kernel();
      case 'P':
        message_ = outline_.save() + " written";
        return;
      default:
        if (!outline_.move(key)) on_table_key(key);
    }
  }

  void on_table_key(KeyCode key) {
    switch (key) {
      case kKeyTab:
        return show_event(events_.index() + 1);
      case kKeyBackTab:
        return show_event(events_.index() + tables_.size() - 1);
      case 'd':
        return toggle_zoom(ZoomKind::Dso);
      case 't':
        return toggle_zoom(ZoomKind::Thread);
      case 'v':
        return toggle_zoom(ZoomKind::Vm);
      case kKeyLeft:
      case kKeyEscape:
        if (!go_back() && key == kKeyEscape) confirm_exit();
        return;
      case '/':
        return ask_for_filter();
      case 'L':
        return ask_for_percent_limit();
      case 'F':
        settings_.histogram.relative = !settings_.histogram.relative;
        return rebuild();
      case 'H':
        shows_heading_ = !shows_heading_;
        return;
      case 'i':
        return page_header();
      case '<':
        first_column_ = std::max(first_column_ - kSidewaysStep, 0);
        return;
      case '>':
        if (first_column_ + terminal_.width() < widest_) first_column_ += kSidewaysStep;
        return;
      default:
        source_.on_key(key, terminal_);
    }
  }

  void show_event(size_t index) {
    if (tables_.empty()) return;
    lists_events_ = false;
    events_.move_to(index % tables_.size());
    outline_.go_to_start();
    lay_out();
  }

  bool go_back() {
    if (zooms_.pop()) {
      rebuild();
    } else if (!filter_.empty()) {
      filter_.clear();
      lay_out();
    } else {
      lists_events_ = tables_.size() > 1;
      return lists_events_;
    }
    return true;
  }

  void confirm_exit() {
    run_menu(terminal_, "Do you really want to exit?",
             {{"Yes", [this] { close(); }}, {"No", [] {}}});
  }

  void toggle_zoom(ZoomKind kind) {
    if (!zooms_.toggle(kind, subject())) fail("cannot zoom: no key of this row says where to");
    rebuild();
  }

  void zoom_into_kernel() {
    const Name kernel = find_kernel(table().rows, source_.store());
    if (!kernel) fail("no row has the kernel as its DSO");
    if (settings_.histogram.zoom.dso == *kernel) return toggle_zoom(ZoomKind::Dso);
    zooms_.zoom_into_dso(*kernel);
    rebuild();
  }

  void ask_for_filter() {
    const auto text = ask_for_text(terminal_, "Symbol to show (empty for all): ");
    if (!text) return;
    filter_ = *text;
    outline_.go_to_start();
    lay_out();
  }

  void ask_for_percent_limit() {
    const auto text = ask_for_text(terminal_, "Percent limit: ");
    if (!text) return;
    const std::optional<double> limit = parse_decimal(*text);
    if (!limit || *limit < 0 || *limit > 100) fail("'{}' is not a number from 0 to 100", *text);
    settings_.report.percent_limit = settings_.report.call_graph.threshold = *limit;
    lay_out();
  }

  void page_header() {
    Output text(-1);  // never flushed
    output::print_header(source_.store().metadata(), text, true);
    page_text(terminal_, "Header", text.text());
  }

  void annotate() {
    const std::optional<resolve::FunctionId> function = subject().function;
    if (!function) fail("only a function can be annotated, and this row has no symbol");
    analysis::Annotator annotator(source_.store(), settings_.annotation);
    show_annotation(terminal_,
                    annotator.annotate(source_.profile(), table().events.front(), *function),
                    source_.store().symbolizer());
  }

  void open_flame_graph() { open_flame_graph(layout_->selected_rows(), narrowing()); }

  void open_flame_graph(std::span<const analysis::Row* const> rows, const std::string& narrowed) {
    resolve::SymbolStore& store = source_.store();
    const size_t event = table().events.front();
    show_flame_graph(terminal_,
                     analysis::build_flame_graph(source_.profile(), settings_.histogram, event,
                                                 rows, source_.filter(), store),
                     store.metadata().events[event].name + narrowed);
  }

  void open_menu() {
    const Subject chosen = subject();
    std::vector<MenuEntry> entries;
    if (chosen.function) {
      const std::string_view name = source_.store().symbolizer().name(*chosen.function);
      if (!name.empty())
        entries.push_back({fmt::format("Annotate {}", name), [this] { annotate(); }});
    }
    for (const ZoomKind kind : {ZoomKind::Vm, ZoomKind::Thread, ZoomKind::Dso}) {
      if (const auto label = zooms_.describe_toggle(kind, chosen))
        entries.push_back({*label, [this, kind] { toggle_zoom(kind); }});
    }
    if (settings_.recording) {
      std::ranges::move(script_entries(terminal_, *settings_.recording, *chosen.row, chosen.keys,
                                       source_.profile().settings().time_quantum),
                        std::back_inserter(entries));
    }
    entries.push_back({"Flame graph", [this] { open_flame_graph(); }});
    entries.push_back({"Flame graph of this row",
                       [&] { open_flame_graph({&chosen.row, 1}, narrowing() + ", one row"); }});
    entries.push_back({"Exit", [this] { close(); }});
    run_menu(terminal_, "", entries);
  }

  Terminal& terminal_;
  TableSource& source_;
  BrowserSettings settings_;
  ZoomStack zooms_{settings_.histogram.zoom};
  std::string filter_;

  // The outline refers to the layout, and the layout to the tables.
  std::vector<analysis::Table> tables_;
  std::optional<TableOutline> layout_;
  Outline outline_;

  ListCursor events_;       // among the tables
  size_t shown_event_ = 0;  // finds that table again when others have appeared
  bool lists_events_ = false;
  bool has_news_ = false;
  bool shows_heading_ = true;
  int first_column_ = 0;
  int widest_ = 0;  // of the lines on the screen
  std::string message_;
};

}  // namespace

analysis::ProfileSettings with_zoom_keys(analysis::ProfileSettings settings) {
  namespace dimensions = analysis::dimensions;
  add_keys(settings.keys, {dimensions::kComm, dimensions::kTid, dimensions::kGuestTid});
  return settings;
}

void browse_tables(Terminal& terminal, TableSource& source, BrowserSettings settings) {
  Browser browser(terminal, source, std::move(settings));
  terminal.run(browser);
}

}  // namespace kvmprof::tui
