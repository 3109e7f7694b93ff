// A tree whose branches fold, with a cursor. Nodes are made when they come into view and nothing
// counts the lines, so neither opening everything nor going to the end costs more than a screenful.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/tui/terminal/keys.h"

namespace kvmprof::tui {

// What a line stands for.
struct Subject {
  const analysis::Row* row = nullptr;           // which the line is, or is part of
  analysis::SortKeys keys;                      // those that the row has a value for
  std::optional<resolve::FunctionId> function;  // the row's, or in a call tree the line's own
};

// What is open, by the nodes' identities. Only nodes that differ from their parent are listed.
struct Folding {
  uint64_t identity = 0;
  bool open = false;
  bool opens_all = false;
  std::vector<Folding> below;
};

class OutlineNode {
 public:
  using Nodes = std::vector<std::unique_ptr<OutlineNode>>;

  struct Text {
    int indent = 0;       // of the sign that says whether it is open
    std::string figures;  // in the colour of `share`
    std::string label;
    double share = 0;
  };

  virtual ~OutlineNode() = default;

  virtual Text text() const = 0;
  // Tells a node from its siblings, also in a later table whose names lie elsewhere in memory.
  virtual uint64_t identity() const = 0;
  virtual Subject subject() const = 0;
  virtual bool is_row() const = 0;

  bool can_open() const { return below_ ? !below_->empty() : may_have_below(); }
  // Empty while the node is closed.
  std::span<const std::unique_ptr<OutlineNode>> shown_below();
  // '-', '+', or a blank when there is nothing to open.
  char sign();

  void toggle() { open_ = !open_; }
  void set_all_open(bool open);

  static std::vector<Folding> folding_of(const Nodes& nodes, bool open_by_default);
  static void restore(std::span<const std::unique_ptr<OutlineNode>> nodes,
                      const std::vector<Folding>& foldings);

 private:
  virtual bool may_have_below() const = 0;
  virtual Nodes make_below() = 0;

  std::optional<Nodes> below_;
  bool open_ = false;
  bool opens_all_ = false;  // the nodes below it start open
};

class Outline {
 public:
  // Drops the nodes, but remembers the cursor's place and what is open for the next ones.
  void clear();
  void fill(OutlineNode::Nodes nodes);
  void go_to_start() { cursor_ = {0}; }

  bool empty() const { return nodes_.empty(); }
  // The next three methods need an outline that is not empty.
  OutlineNode& at_cursor() { return at(cursor_); }
  void set_row_open(bool open);
  // The arrows, PgUp, PgDn, space, Home and End. False for any other key.
  bool move(KeyCode key);

  void set_all_open(bool open);

  void visit_screen(size_t lines, const std::function<void(OutlineNode&, bool at_cursor)>& visit);
  // Writes every line that is not folded away to the first free perf.hist.N, and returns that name.
  // Needs an outline that is not empty. Throws Error.
  std::string save();

 private:
  // The index of a node among its siblings, and of its ancestors before it.
  using Place = std::vector<size_t>;

  std::span<const std::unique_ptr<OutlineNode>> siblings(const Place& place);
  OutlineNode& at(const Place& place) { return *siblings(place)[place.back()]; }
  Place find(std::span<const uint64_t> identities);
  void descend_to_last(Place& place);
  bool step_forward(Place& place);
  bool step_back(Place& place);
  // Both directions return the number of lines that they came.
  size_t forward(Place& place, size_t lines);
  size_t back(Place& place, size_t lines);

  OutlineNode::Nodes nodes_;
  Place cursor_ = {0};
  std::vector<uint64_t> remembered_cursor_;
  std::vector<Folding> remembered_folding_;
  size_t cursor_line_ = 0;  // on the screen
  size_t page_ = 1;
  bool all_open_ = false;  // also for rows that are yet to come
};

}  // namespace kvmprof::tui
