// Folded stacks: "web1;nginx;main;read 12".
#include <algorithm>

#include "kvmprof/analysis/flame/flame_graph.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"
#include "kvmprof/output/output_counters.h"

namespace kvmprof::output {
namespace {

// The format has no quoting, so what readers would take for syntax is spelled as printable() spells
// a newline: the separator, the start of a comment, and the space before a number that would pass
// for the first of two counts.
std::string folded_name(std::string_view name) {
  const size_t before_number = name.find_last_not_of("0123456789.");
  std::string text;
  for (size_t at = 0; at < name.size(); ++at) {
    const char c = name[at];
    const bool is_syntax = c == ';' || (c == '#' && at == 0) || (c == ' ' && at == before_number);
    is_syntax ? text += fmt::format("\\x{:02x}", static_cast<unsigned char>(c)) : text += c;
  }
  return text.empty() ? "[unknown]" : text;
}

// Prints in the order of the names. Nodes that differ only in what a line does not show, such as
// the DSO, are walked together, so that no line comes twice.
class FoldedPrinter {
 public:
  FoldedPrinter(const analysis::FlameTree& tree, std::span<const analysis::FlameEnding> endings,
                bool counts_microseconds, ExportFile& out)
      : tree_(tree),
        families_(tree.families()),
        endings_(endings),
        has_ending_(tree.edges.size()),
        counts_microseconds_(counts_microseconds),
        out_(out) {
    for (const analysis::FlameLabel& label : tree.labels.values())
      names_.push_back(folded_name(label.frame_name()));
    for (const analysis::FlameEnding& ending : endings) has_ending_[ending.node] = true;
  }

  void print(std::string line) {
    push_children(std::array{uint32_t{0}}, line.size());
    std::vector<uint32_t> namesakes;
    while (!pending_.empty()) {
      const Pending first = pending_.back();
      for (namesakes.clear(); !pending_.empty() && pending_.back() == first; pending_.pop_back())
        namesakes.push_back(pending_.back().node);
      line.resize(first.column);
      line += first.name;
      if (const uint64_t amount = push_children(namesakes, line.size() + 1); amount > 0) {
        out_.put(line);
        out_.put(' ');
        out_.decimal(amount);
        out_.put('\n');
        out_.flush_if_full();
      }
      line += ';';
    }
  }

 private:
  struct Pending {
    size_t column;
    std::string_view name;
    uint32_t node;

    bool operator==(const Pending& other) const {
      return column == other.column && name == other.name;
    }
  };

  // Returns how many samples, or microseconds, end in the parents.
  uint64_t push_children(std::span<const uint32_t> parents, size_t column) {
    const auto first = std::ssize(pending_);
    analysis::Counts own;
    for (const uint32_t parent : parents) {
      if (has_ending_[parent]) {
        for (const analysis::FlameEnding& ending :
             std::ranges::equal_range(endings_, parent, {}, &analysis::FlameEnding::node))
          own += ending.counts;
      }
      for (const uint32_t child : families_.children_of(parent))
        pending_.push_back({column, names_[tree_.edges[child].label], child});
    }
    std::ranges::sort(pending_.begin() + first, pending_.end(), std::greater(), &Pending::name);
    return counts_microseconds_ ? (own.period + 500) / 1000 : own.samples;
  }

  const analysis::FlameTree& tree_;
  analysis::FlameTree::Families families_;
  std::span<const analysis::FlameEnding> endings_;
  std::vector<bool> has_ending_;  // by node
  bool counts_microseconds_;
  ExportFile& out_;
  std::vector<std::string> names_;  // by label
  std::vector<Pending> pending_;    // the next is last
};

}  // namespace

void write_folded(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                  ExportFile& out) {
  analysis::for_each_flame_tree(samples, levels, [&](size_t event, const auto& tree, auto endings) {
    const bool has_others = samples.events().size() > 1;
    if (has_others && event == samples.events().front())
      samples.store().diagnostics().count(kFoldedWithEvents);
    FoldedPrinter(tree, endings, samples.wall_clock().has_value(), out)
        .print(has_others ? folded_name(samples.name_of(event)) + ';' : "");
  });
}

}  // namespace kvmprof::output
