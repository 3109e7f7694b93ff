#include "kvmprof/resolve/store/table_compactor.h"

#include "kvmprof/resolve/machines/address_space.h"

namespace kvmprof::resolve {

TableCompactor::TableCompactor(const Stacks& old_stacks, Stacks& stacks, NamePool& names)
    : old_stacks_(old_stacks), stacks_(stacks), names_(names), carried_(old_stacks.tops.size()) {}

FrameId TableCompactor::carry(FrameId frame) {
  keep(old_stacks_.frames[frame].dso);
  return stacks_.frames.intern(old_stacks_.frames[frame]);
}

// It recurses no deeper than a stack may be.
StackId TableCompactor::carry(StackId stack) {
  StackId& carried = carried_[index_of(stack)];
  if (stack != StackId::Empty && carried == StackId::Empty) {
    const StackTop& top = old_stacks_.tops[stack];
    carried = stacks_.tops.intern({carry(top.callers), carry(top.frame)});
  }
  return carried;
}

void TableCompactor::keep(const AddressSpace& space) {
  space.for_each([this](const Mapping& mapping) { keep(mapping.dso); });
}

}  // namespace kvmprof::resolve
