#include "kvmprof/analysis/samples/callee_cutter.h"

#include <algorithm>
#include <ranges>

namespace kvmprof::analysis {

std::optional<resolve::ResolvedSample> CalleeCutter::cut(const resolve::ResolvedSample& sample) {
  const resolve::StackId stack = up_to_match(sample.stack);
  if (stack == resolve::StackId::Empty) return std::nullopt;
  const resolve::FrameId frame = store_.stacks().tops[stack].frame;
  if (stack == sample.stack && frame == sample.frame) return std::nullopt;
  resolve::ResolvedSample shorter = sample;
  shorter.frame = frame;
  shorter.stack = stack;
  return shorter;
}

resolve::StackId CalleeCutter::up_to_match(resolve::StackId stack) {
  const resolve::Stacks& stacks = store_.stacks();
  cuts_.resize(std::max(cuts_.size(), index_of(stack) + size_t{1}));
  std::vector<resolve::StackId> unknown;
  for (; !cuts_[index_of(stack)]; stack = stacks.tops[stack].callers) unknown.push_back(stack);
  resolve::StackId found = cuts_[index_of(stack)].value_or(resolve::StackId::Empty);
  for (const resolve::StackId inner : unknown | std::views::reverse) {
    if (found == resolve::StackId::Empty && matches(stacks.tops[inner].frame)) found = inner;
    cuts_[index_of(inner)] = found;
  }
  return found;
}

bool CalleeCutter::matches(resolve::FrameId frame) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const resolve::FunctionId function = symbolizer.site(frame).function;
  matches_.resize(std::max(matches_.size(), index_of(function) + size_t{1}));
  std::optional<bool>& known = matches_[index_of(function)];
  if (!known) known = pattern_.matches(symbolizer.name(function));
  return *known;
}

}  // namespace kvmprof::analysis
