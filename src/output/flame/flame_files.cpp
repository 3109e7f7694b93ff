#include <algorithm>
#include <ranges>

#include <absl/strings/str_replace.h>

#include "kvmprof/analysis/flame/flame_graph.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"

#include "flame/flame_colors.h"
#include "flame/flame_names.h"
#include "flame/flame_parts.h"

namespace kvmprof::output {
namespace {

constexpr double kWidth = 1200;
constexpr double kMargin = 12;
constexpr double kNarrowest = 1;
constexpr double kCellWidth = 6.65;  // of the font, which is monospaced so that it can be known
constexpr uint32_t kHeadHeight = 64;
constexpr uint32_t kRowHeight = 17;

// For printable text, between tags.
std::string escape_markup(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()},
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

// Characters of three bytes or more are often twice as wide.
size_t cells_of(char byte) {
  const auto lead = static_cast<unsigned char>(byte);
  return (lead & 0xc0) == 0x80 ? 0 : lead >= 0xe0 ? 2 : 1;
}

std::string shortened(const std::string& text, double room) {
  constexpr size_t kFewestCells = 3;
  const auto most = static_cast<size_t>(std::max(room, 0.0) / kCellWidth);
  if (most < kFewestCells) return {};
  size_t cells = 0;
  size_t cut = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (cells < most && cells_of(text[index]) > 0) cut = index;
    cells += cells_of(text[index]);
    if (cells > most) return text.substr(0, cut) + "…";
  }
  return text;
}

// Writes an SVG file's opening tag, and a still picture of the first event.
class FlamePainter {
 public:
  FlamePainter(const analysis::FlameTimeline& timeline, TextBuffer& out)
      : out_(out), is_wall_clock_(timeline.is_wall_clock()) {
    const analysis::FlameTree& tree = timeline.tree();
    std::vector<analysis::Counts> own(tree.edges.size());
    std::vector<analysis::Counts> own_of_base(own.size());
    for (const analysis::FlameTimeline::Cell& cell : timeline.cells()) {
      if (cell.event == 0)
        (timeline.is_of_base(cell) ? own_of_base : own)[cell.node] += cell.counts;
    }
    graph_ = analysis::lay_out_flame_graph(tree, own);
    base_ = analysis::add_up_subtrees(tree, std::move(own_of_base));
    if (!timeline.events().empty()) event_ = " of " + timeline.events().front().name;
  }

  void paint(std::string_view title) {
    uint32_t rows = 1;
    for (const analysis::FlameNode& node : graph_.nodes) {
      if (width_of(node.total.period) >= kNarrowest) rows = node.depth + 1;
    }
    floor_ = kHeadHeight + rows * kRowHeight;
    out_.print(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}")"
               R"( viewBox="0 0 {0} {1}">)"
               "\n<title>{2}</title>\n"
               R"(<g id="picture" font-family="monospace" font-size="11" fill="#1f2933">)"
               "\n"
               R"(<rect width="{0}" height="{1}" rx="6" fill="#fff"/>)"
               "\n",
               kWidth, floor_ + kMargin, escape_markup(title));
    paint_head(title);
    for (const analysis::FlameNode& node : graph_.nodes) {
      if (width_of(node.total.period) >= kNarrowest) paint_frame(node);
    }
    out_.put("</g>\n");
  }

 private:
  const analysis::Counts& total() const { return graph_.nodes.front().total; }
  bool is_compared() const { return base_.front().samples > 0; }
  std::string amount_of(const analysis::Counts& counts) const {
    if (!is_wall_clock_) return count_of(counts.samples, "sample");
    return fmt::format("{:.3f} s", static_cast<double>(counts.period) / 1e9);
  }
  double width_of(uint64_t period) const {
    return percent(period, total().period) / 100 * (kWidth - 2 * kMargin);
  }

  void paint_head(std::string_view title) {
    out_.print(R"(<text x="{0}" y="28" font-family="sans-serif" font-size="17" font-weight="600">)"
               "{1}</text>\n"
               R"(<text x="{0}" y="48" fill="#52606d">{2}{3}</text>)"
               "\n",
               kMargin, escape_markup(title), amount_of(total()), escape_markup(event_));
    is_compared() ? paint_legend(kFlameChanges) : paint_legend(flame_realms(is_wall_clock_));
  }

  void paint_legend(const auto& keys) {
    constexpr double kSwatchRoom = 16;
    double right = kWidth - kMargin;
    for (const auto& key : keys | std::views::reverse) {
      if (key.name.empty()) continue;
      const double left = right - static_cast<double>(key.name.size()) * kCellWidth;
      out_.print(R"(<rect x="{:.0f}" y="38" width="12" height="12" rx="3" fill="{}"/>)"
                 R"(<text x="{:.0f}" y="48">{}</text>)"
                 "\n",
                 left - kSwatchRoom, css_color(key.rgb), left, key.name);
      right = left - 2 * kSwatchRoom;
    }
  }

  void paint_frame(const analysis::FlameNode& node) {
    const analysis::FlameLabel& label = graph_.labels[node.label];
    const std::string caption = shared_caption(label);
    const double share = percent(node.total.period, total().period);
    out_.print("<g><title>{}\n{:.2f}%, {}", escape_markup(caption), share, amount_of(node.total));
    uint32_t color = color_of(label);
    if (is_compared()) {
      const analysis::Counts& base = base_[node.source];
      const double base_share = percent(base.period, base_.front().period);
      out_.print("\nbase {:.2f}%, {}", base_share, amount_of(base));
      color = color_of_change(share - base_share);
    }

    const double left = kMargin + width_of(node.start);
    const double width = width_of(node.total.period);
    const uint32_t top = floor_ - (node.depth + 1) * kRowHeight;
    out_.print(R"(</title><rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" rx="2" fill="{}"/>)",
               left, top, width > 3 ? width - 1 : width, kRowHeight - 1, css_color(color));
    if (const std::string text = shortened(caption, width - 6); !text.empty())
      out_.print(R"(<text x="{:.0f}" y="{}">{}</text>)", left + 3, top + 12, escape_markup(text));
    out_.put("</g>\n");
  }

  TextBuffer& out_;
  bool is_wall_clock_;
  analysis::FlameGraph graph_;
  std::vector<analysis::Counts> base_;  // by node of the tree
  std::string event_;
  uint32_t floor_ = 0;
};

constexpr std::string_view kHtml = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline';
               worker-src blob:">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
{style}</style>
{body}<script id="profile" type="text/plain">{data}</script>
<script>
"use strict";
{script}</script>
</html>
)";

constexpr std::string_view kRestOfSvg = R"(<style><![CDATA[
{style}]]></style>
<foreignObject width="100%" height="100%" display="none">
{body}</foreignObject>
<script id="profile" type="text/plain">{data}</script>
<script><![CDATA[
"use strict";
{script}]]></script>
</svg>
)";

void put_page(std::string_view form, const analysis::FlameTimeline& timeline,
              std::string_view title, ExportFile& out) {
  out.print(fmt::runtime(form), fmt::arg("title", escape_markup(title)),
            fmt::arg("style", kFlamePageStyle), fmt::arg("body", kFlamePageBody),
            fmt::arg("script", kFlamePageScript),
            fmt::arg("data", pack_flame_data(timeline, title)));
}

}  // namespace

void write_flame_html(const analysis::FlameTimeline& timeline, std::string_view title,
                      ExportFile& out) {
  put_page(kHtml, timeline, title, out);
}

void write_flame_svg(const analysis::FlameTimeline& timeline, std::string_view title,
                     ExportFile& out) {
  FlamePainter(timeline, out).paint(title);
  put_page(kRestOfSvg, timeline, title, out);
}

}  // namespace kvmprof::output
