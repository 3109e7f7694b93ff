#include "browser/outline.h"

#include <fcntl.h>

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::tui {
namespace {

using NodeSpan = std::span<const std::unique_ptr<OutlineNode>>;

// Sets `name` to that of the file.
UniqueFd create_next_file(std::string& name) {
  constexpr int kMostFiles = 8192;
  const CallersRights rights;
  for (int number = 0;; ++number) {
    name = fmt::format("perf.hist.{}", number);
    if (UniqueFd file(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)); file)
      return file;
    if (errno != EEXIST || number == kMostFiles) fail_errno("cannot create {}", name);
  }
}

}  // namespace

NodeSpan OutlineNode::shown_below() {
  if (!open_ || !can_open()) return {};
  if (!below_) {
    below_ = make_below();
    for (const auto& node : *below_) node->set_all_open(opens_all_);
  }
  return *below_;
}

char OutlineNode::sign() {
  if (!shown_below().empty()) return '-';
  return can_open() ? '+' : ' ';
}

void OutlineNode::set_all_open(bool open) {
  open_ = opens_all_ = open;
  below_.reset();
}

std::vector<Folding> OutlineNode::folding_of(const Nodes& nodes, bool open_by_default) {
  std::vector<Folding> foldings;
  for (const auto& node : nodes) {
    std::vector<Folding> below;
    if (node->below_) below = folding_of(*node->below_, node->opens_all_);
    if (node->open_ != open_by_default || node->opens_all_ != open_by_default || !below.empty())
      foldings.push_back({node->identity(), node->open_, node->opens_all_, std::move(below)});
  }
  return foldings;
}

void OutlineNode::restore(NodeSpan nodes, const std::vector<Folding>& foldings) {
  absl::flat_hash_map<uint64_t, const Folding*> unmatched;
  for (const Folding& folding : foldings) unmatched.emplace(folding.identity, &folding);
  for (const auto& node : nodes) {
    if (unmatched.empty()) break;
    const auto match = unmatched.extract(node->identity());
    if (!match) continue;
    node->open_ = match.mapped()->open;
    node->opens_all_ = match.mapped()->opens_all;
    restore(node->shown_below(), match.mapped()->below);
  }
}

void Outline::clear() {
  if (empty()) return;
  remembered_folding_ = OutlineNode::folding_of(nodes_, all_open_);
  remembered_cursor_.clear();
  // A cursor at the very top stays there, or the heaviest rows would rise out of sight.
  for (Place place = cursor_; cursor_ != Place{0} && !place.empty(); place.pop_back())
    remembered_cursor_.insert(remembered_cursor_.begin(), at(place).identity());
  nodes_.clear();
}

void Outline::fill(OutlineNode::Nodes nodes) {
  nodes_ = std::move(nodes);
  for (const auto& node : nodes_) node->set_all_open(all_open_);
  OutlineNode::restore(nodes_, remembered_folding_);
  cursor_ = find(remembered_cursor_);
}

Outline::Place Outline::find(std::span<const uint64_t> identities) {
  Place place;
  NodeSpan nodes = nodes_;
  for (const uint64_t identity : identities) {
    const auto found = std::ranges::find(nodes, identity, &OutlineNode::identity);
    if (found == nodes.end()) break;
    place.push_back(static_cast<size_t>(found - nodes.begin()));
    nodes = (*found)->shown_below();
  }
  if (place.empty()) place = {0};
  return place;
}

void Outline::set_row_open(bool open) {
  while (!at_cursor().is_row()) cursor_.pop_back();
  at_cursor().set_all_open(open);
}

void Outline::set_all_open(bool open) {
  all_open_ = open;
  cursor_.resize(1);
  for (const auto& node : nodes_) node->set_all_open(open);
}

bool Outline::move(KeyCode key) {
  switch (key) {
    case kKeyUp:
      cursor_line_ -= std::min(cursor_line_, back(cursor_, 1));
      break;
    case kKeyDown:
      cursor_line_ += forward(cursor_, 1);
      break;
    case kKeyPageUp:
      back(cursor_, page_);
      break;
    case kKeyPageDown:
    case ' ':
      forward(cursor_, page_);
      break;
    case kKeyHome:
      go_to_start();
      break;
    case kKeyEnd:
      cursor_ = {nodes_.size() - 1};
      descend_to_last(cursor_);
      break;
    default:
      return false;
  }
  return true;
}

void Outline::visit_screen(size_t lines, const std::function<void(OutlineNode&, bool)>& visit) {
  if (empty() || lines == 0) return;
  page_ = lines;
  Place place = cursor_;
  const size_t lines_after = forward(place, lines - 1);
  place = cursor_;
  cursor_line_ = back(place, std::clamp(cursor_line_, lines - 1 - lines_after, lines - 1));
  do {
    visit(at(place), place == cursor_);
  } while (--lines > 0 && step_forward(place));
}

std::string Outline::save() {
  std::string name;
  const UniqueFd file = create_next_file(name);
  Output out(file.get());
  Place place = {0};
  do {
    OutlineNode& node = at(place);
    const OutlineNode::Text text = node.text();
    out.print("{:{}}{}{}{}\n", "", text.indent, node.sign(), text.figures, printable(text.label));
    out.flush_if_full();
  } while (step_forward(place));
  out.flush();
  return name;
}

NodeSpan Outline::siblings(const Place& place) {
  NodeSpan nodes = nodes_;
  for (const size_t index : std::span(place).first(place.size() - 1))
    nodes = nodes[index]->shown_below();
  return nodes;
}

void Outline::descend_to_last(Place& place) {
  for (NodeSpan below = at(place).shown_below(); !below.empty();
       below = below.back()->shown_below())
    place.push_back(below.size() - 1);
}

bool Outline::step_forward(Place& place) {
  if (!at(place).shown_below().empty()) {
    place.push_back(0);
    return true;
  }
  for (Place next = place; !next.empty(); next.pop_back()) {
    if (++next.back() == siblings(next).size()) continue;
    place = next;
    return true;
  }
  return false;
}

bool Outline::step_back(Place& place) {
  if (place.back() > 0) {
    --place.back();
    descend_to_last(place);
    return true;
  }
  if (place.size() == 1) return false;
  place.pop_back();
  return true;
}

size_t Outline::forward(Place& place, size_t lines) {
  size_t steps = 0;
  while (steps < lines && step_forward(place)) ++steps;
  return steps;
}

size_t Outline::back(Place& place, size_t lines) {
  size_t steps = 0;
  while (steps < lines && step_back(place)) ++steps;
  return steps;
}

}  // namespace kvmprof::tui
