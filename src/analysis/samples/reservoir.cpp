#include "kvmprof/analysis/samples/reservoir.h"

#include <algorithm>

namespace kvmprof::analysis {

void Reservoir::offer(uint64_t ticket, const SampleMark& mark, size_t capacity) {
  if (heap_.size() == capacity) {
    if (capacity == 0 || ticket >= heap_.front().ticket) return;
    std::ranges::pop_heap(heap_, {}, &Kept::ticket);
    heap_.pop_back();
  }
  heap_.push_back({ticket, mark});
  std::ranges::push_heap(heap_, {}, &Kept::ticket);
}

void Reservoir::merge(const Reservoir& other, size_t capacity) {
  for (const auto& [ticket, mark] : other.heap_) offer(ticket, mark, capacity);
}

std::vector<SampleMark> Reservoir::in_time_order() const {
  std::vector<SampleMark> marks;
  marks.reserve(heap_.size());
  for (const Kept& kept : heap_) marks.push_back(kept.mark);
  std::ranges::sort(marks, {}, &SampleMark::time);
  return marks;
}

}  // namespace kvmprof::analysis
