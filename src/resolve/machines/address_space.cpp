// A persistent treap: a change copies the path to its place and shares all the rest.
#include "kvmprof/resolve/machines/address_space.h"

#include <utility>

#include "kvmprof/base/interner.h"

namespace kvmprof::resolve {

struct AddressSpace::Node {
  Mapping mapping;
  std::shared_ptr<const Node> lower;
  std::shared_ptr<const Node> higher;
};

namespace {

using Node = AddressSpace::Node;
using Tree = std::shared_ptr<const Node>;

// The hash is seeded per process, so no recording can be made to unbalance the tree.
uint64_t priority(const Node& node) { return hash_of(node.mapping.range.start, 0); }

Tree make_tree(const Mapping& mapping, Tree lower = {}, Tree higher = {}) {
  return std::make_shared<const Node>(Node{mapping, std::move(lower), std::move(higher)});
}

// The mappings that start below `address`, and the others.
std::pair<Tree, Tree> split(const Tree& tree, uint64_t address) {
  if (!tree) return {};
  if (tree->mapping.range.start < address) {
    auto [below, rest] = split(tree->higher, address);
    return {make_tree(tree->mapping, tree->lower, std::move(below)), std::move(rest)};
  }
  auto [below, rest] = split(tree->lower, address);
  return {std::move(below), make_tree(tree->mapping, std::move(rest), tree->higher)};
}

Tree join_trees(const Tree& lower, const Tree& higher) {
  if (!lower || !higher) return lower ? lower : higher;
  if (priority(*lower) > priority(*higher)) {
    return make_tree(lower->mapping, lower->lower, join_trees(lower->higher, higher));
  }
  return make_tree(higher->mapping, join_trees(lower, higher->lower), higher->higher);
}

// What is left of `mapping` within `range`.
Tree remnant(const Mapping* mapping, AddressRange range) {
  if (range.empty()) return {};
  Mapping rest = *mapping;
  rest.range = range;
  rest.dso_offset = mapping->dso_offset_of(range.start);
  return make_tree(rest);
}

Tree replace(const AddressSpace& space, const Tree& tree, AddressRange range, const Tree& middle) {
  const Mapping* const first = space.find(range.start);
  const Mapping* const last = space.find(range.end - 1);
  auto [below, rest] = split(tree, first ? first->range.start : range.start);
  Tree above = split(rest, range.end).second;
  if (first) below = join_trees(below, remnant(first, {first->range.start, range.start}));
  if (last) above = join_trees(remnant(last, {range.end, last->range.end}), above);
  return join_trees(join_trees(below, middle), above);
}

void visit_all(const Tree& tree, const std::function<void(const Mapping&)>& visit) {
  if (!tree) return;
  visit_all(tree->lower, visit);
  visit(tree->mapping);
  visit_all(tree->higher, visit);
}

}  // namespace

const Mapping* AddressSpace::find(uint64_t address) const {
  const Node* node = root_.get();
  while (node && !node->mapping.range.contains(address)) {
    node = (address < node->mapping.range.start ? node->lower : node->higher).get();
  }
  return node ? &node->mapping : nullptr;
}

bool AddressSpace::has_any_in(AddressRange range) const {
  const Node* node = root_.get();
  while (node && !node->mapping.range.overlaps(range)) {
    node = (range.start < node->mapping.range.start ? node->lower : node->higher).get();
  }
  return node != nullptr;
}

void AddressSpace::for_each(const std::function<void(const Mapping&)>& visit) const {
  visit_all(root_, visit);
}

void AddressSpace::map(const Mapping& mapping) {
  if (!mapping.range.empty()) root_ = replace(*this, root_, mapping.range, make_tree(mapping));
}

void AddressSpace::unmap(AddressRange range) {
  if (!range.empty()) root_ = replace(*this, root_, range, {});
}

}  // namespace kvmprof::resolve
