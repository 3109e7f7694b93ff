#include "kvmprof/tui/views/flame_view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "kvmprof/analysis/samples/mode_labels.h"
#include "kvmprof/base/text.h"
#include "kvmprof/tui/terminal/dialogs.h"

namespace kvmprof::tui {
namespace {

constexpr uint32_t kRoot = 0;
constexpr int kLinesAround = 3;  // the title, the legend and the status

constexpr std::string_view kHelp =
    R"(Callers stand above their callees, and widths follow the period.
Dots stand for frames that are narrower than a cell.

Up, Down      to the caller, to the heaviest callee
Left, Right   along the level
Home          to the top
Enter         zoom in on the frame
Esc           zoom out, or leave
/             mark the frames whose name has a text; nothing clears the marks
n             to the next marked frame
q             leave)";

// Without colour, kernels are still bold and guests underlined.
struct Realm {
  perfdata::CpuMode mode;
  Color color;

  std::string_view tag() const {
    return color == Color::Default ? "" : analysis::label_of(mode).tag;
  }
  TextStyle style() const {
    return {.color = color,
            .bold = perfdata::is_kernel(mode),
            .reverse = true,
            .underline = perfdata::is_guest(mode)};
  }
};

constexpr std::array<Realm, 4> kRealms = {{
    {perfdata::CpuMode::User, Color::Yellow},
    {perfdata::CpuMode::Kernel, Color::Red},
    {perfdata::CpuMode::GuestUser, Color::Green},
    {perfdata::CpuMode::GuestKernel, Color::Cyan},
}};

Realm realm_of(const analysis::FlameLabel& label) {
  const auto* const found = std::ranges::find(kRealms, label.mode, &Realm::mode);
  return found == kRealms.end() ? Realm{perfdata::CpuMode::Unknown, Color::Default} : *found;
}

class FlameView : public View {
 public:
  FlameView(Terminal& terminal, const analysis::FlameGraph& graph, std::string_view subject)
      : terminal_(terminal),
        graph_(graph),
        nodes_(graph.nodes),
        subject_(subject),
        marked_(graph.labels.size()) {}

  void draw(Terminal& terminal) override {
    const auto levels = static_cast<uint32_t>(std::max(terminal.height() - kLinesAround, 1));
    const uint32_t depth = nodes_[cursor_].depth;
    const uint32_t preview = levels / 3;  // of callees below the cursor
    top_ = std::clamp(top_, depth + preview + 1 - std::min(depth + preview + 1, levels), depth);
    bottom_ = top_ + levels;

    terminal.put_title(title());
    draw_legend();
    terminal.put_status(status());
    for (uint32_t node = zoom(); node != kRoot;) draw_frame(node = nodes_[node].parent);
    draw_from(zoom());
    draw_frame(cursor_);
  }

  void on_key(KeyCode key) override {
    switch (key) {
      case kKeyUp:
        cursor_ = nodes_[cursor_].parent;
        return;
      case kKeyDown:
        return move_down();
      case kKeyLeft:
        return move_sideways(-1);
      case kKeyRight:
        return move_sideways(1);
      case kKeyHome:
        cursor_ = zoom();
        return;
      case kKeyEnter:
        return zoom_in();
      case kKeyEscape:
        return zooms_.empty() ? close() : zooms_.pop_back();
      case '/':
        return ask_and_mark();
      case 'n':
        return move_to_next_mark();
      case '?':
      case kKeyF1:
        return page_text(terminal_, "Flame graph", kHelp);
      case 'q':
        return close();
      default:
        return;
    }
  }

 private:
  uint32_t zoom() const { return zooms_.empty() ? kRoot : zooms_.back(); }

  double share_of(uint64_t period) const { return percent(period, nodes_[kRoot].total.period); }

  std::string title() const {
    if (sought_.empty()) return fmt::format("Flame graph of {}", subject_);
    return fmt::format("{:.2f}% match '{}' in {}", share_of(marked_period_), sought_, subject_);
  }

  std::string status() const {
    const analysis::FlameNode& node = nodes_[cursor_];
    const analysis::FlameLabel& label = graph_.labels[node.label];
    return fmt::format("{:.2f}% (self {:.2f}%) {}  {}{}  {}", share_of(node.total.period),
                       share_of(node.own_period), count_of(node.total.samples, "sample"),
                       realm_of(label).tag(), label.caption(),
                       label.dso ? std::string_view(*label.dso) : "");
  }

  void draw_legend() {
    const int line = terminal_.height() - 2;
    int column = 0;
    for (const Realm& realm : kRealms) {
      const std::string text =
          fmt::format("{}{}", realm.tag(), analysis::label_of(realm.mode).name);
      column = terminal_.put(line, column, text, realm.style()) + 1;
    }
    terminal_.put(line, column, " ? keys");
  }

  double cells_for(uint64_t period) const {
    return percent(period, nodes_[zoom()].total.period) / 100 * terminal_.width();
  }

  int column_at(uint64_t start) const {
    const analysis::FlameNode& zoomed = nodes_[zoom()];
    const uint64_t offset = std::min(start - std::min(start, zoomed.start), zoomed.total.period);
    return static_cast<int>(std::lround(cells_for(offset)));
  }

  int end_column(const analysis::FlameNode& node) const {
    return column_at(node.start + node.total.period);
  }
  int line_of(uint32_t depth) const { return static_cast<int>(depth - top_) + 1; }
  bool is_on_screen(uint32_t depth) const { return depth >= top_ && depth < bottom_; }
  bool is_wide_enough(uint32_t node) const { return cells_for(nodes_[node].total.period) >= 1; }

  // Visits only what is at least a cell wide, so its cost follows the screen and not the graph.
  void draw_from(uint32_t first) {
    for (std::vector<uint32_t> waiting = {first}; !waiting.empty();) {
      const analysis::FlameNode& node = nodes_[waiting.back()];
      draw_frame(waiting.back());
      waiting.pop_back();
      if (node.depth + 1 >= bottom_) continue;
      uint32_t child = node.children.start;
      while (child < node.children.end && is_wide_enough(child)) waiting.push_back(child++);
      if (child < node.children.end) draw_dots(nodes_[child], nodes_[node.children.end - 1]);
    }
  }

  void draw_dots(const analysis::FlameNode& first, const analysis::FlameNode& last) {
    if (!is_on_screen(first.depth)) return;
    const int left = column_at(first.start);
    terminal_.put(line_of(first.depth), left,
                  std::string(static_cast<size_t>(std::max(end_column(last) - left, 0)), '.'));
  }

  void draw_frame(uint32_t index) {
    const analysis::FlameNode& node = nodes_[index];
    if (!is_on_screen(node.depth)) return;
    const analysis::FlameLabel& label = graph_.labels[node.label];
    const int left = std::min(column_at(node.start), terminal_.width() - 1);
    const int end = std::max(end_column(node), left + 1);
    const Realm realm = realm_of(label);
    TextStyle style = realm.style();
    std::string text = label.caption();
    if (cells_of(realm.tag()) + cells_of(text) < end - left) text.insert(0, realm.tag());
    char edge = '|';
    if (marked_[node.label]) {
      edge = '*';
      style.color = Color::Magenta;
    }
    if (index == cursor_) {
      edge = '>';
      style.reverse = false;
      text.append(" ").append(static_cast<size_t>(end - left), '<');
    }
    terminal_.put_padded(line_of(node.depth), left, edge + text, style, end);
  }

  uint32_t ancestor_at(uint32_t node, uint32_t depth) const {
    while (nodes_[node].depth > depth) node = nodes_[node].parent;
    return node;
  }

  bool is_in_zoom(uint32_t node) const { return ancestor_at(node, nodes_[zoom()].depth) == zoom(); }

  void move_down() {
    const analysis::FlameNode& node = nodes_[cursor_];
    if (node.depth < nodes_[zoom()].depth) {
      cursor_ = ancestor_at(zoom(), node.depth + 1);
    } else if (!node.children.empty()) {
      cursor_ = node.children.start;
    }
  }

  // To the next frame that can be seen, or else to the very next.
  void move_sideways(int step) {
    const uint32_t from = cursor_;
    const auto next = [&](uint32_t node) { return node + static_cast<uint32_t>(step); };
    if (!is_in_zoom(from)) return;
    for (uint32_t node = next(from);
         node < nodes_.size() && nodes_[node].depth == nodes_[from].depth && is_in_zoom(node);
         node = next(node)) {
      if (cursor_ == from || is_wide_enough(node)) cursor_ = node;
      if (is_wide_enough(node)) return;
    }
  }

  void widen_zoom_to_cursor() {
    while (!is_in_zoom(cursor_)) zooms_.pop_back();
  }

  void zoom_in() {
    widen_zoom_to_cursor();
    if (cursor_ != zoom()) zooms_.push_back(cursor_);
  }

  void ask_and_mark() {
    const std::optional<std::string> answer = ask_for_text(terminal_, "Mark: ");
    if (!answer) return;
    sought_ = *answer;
    for (size_t label = 0; label < marked_.size(); ++label) {
      marked_[label] = !sought_.empty() && label != nodes_[kRoot].label &&
                       graph_.labels[label].name.find(sought_) != std::string_view::npos;
    }
    marked_period_ = graph_.period_through(marked_);
  }

  void move_to_next_mark() {
    for (size_t step = 1; step < nodes_.size(); ++step) {
      const auto node = static_cast<uint32_t>((cursor_ + step) % nodes_.size());
      if (!marked_[nodes_[node].label]) continue;
      cursor_ = node;
      return widen_zoom_to_cursor();
    }
  }

  Terminal& terminal_;
  const analysis::FlameGraph& graph_;
  const std::vector<analysis::FlameNode>& nodes_;
  std::string_view subject_;
  uint32_t cursor_ = kRoot;
  std::vector<uint32_t> zooms_;  // each lies within the one before
  uint32_t top_ = 0;             // the depths on the screen
  uint32_t bottom_ = 0;
  std::string sought_;
  std::vector<bool> marked_;  // by label
  uint64_t marked_period_ = 0;
};

}  // namespace

void show_flame_graph(Terminal& terminal, const analysis::FlameGraph& graph,
                      std::string_view subject) {
  FlameView view(terminal, graph, subject);
  terminal.run(view);
}

}  // namespace kvmprof::tui
