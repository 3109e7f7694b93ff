#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvmprof::analysis {

// Enough to find a sample again.
struct SampleMark {
  uint64_t time = 0;
  int32_t pid = -1;
  int32_t tid = -1;
  int32_t cpu = -1;
};

// A uniform random choice among the samples that were offered. Each comes with a random ticket and
// the lowest tickets stay, so reservoirs can be merged and the choice is still uniform.
class Reservoir {
 public:
  void offer(uint64_t ticket, const SampleMark& mark, size_t capacity) {
    if (heap_.size() == capacity) {
      if (capacity == 0 || ticket >= heap_.front().ticket) return;
      std::ranges::pop_heap(heap_, {}, &Kept::ticket);
      heap_.pop_back();
    }
    heap_.push_back({ticket, mark});
    std::ranges::push_heap(heap_, {}, &Kept::ticket);
  }

  void merge(const Reservoir& other, size_t capacity) {
    for (const auto& [ticket, mark] : other.heap_) offer(ticket, mark, capacity);
  }

  std::vector<SampleMark> in_time_order() const {
    std::vector<SampleMark> marks(heap_.size());
    std::ranges::transform(heap_, marks.begin(), &Kept::mark);
    std::ranges::sort(marks, {}, &SampleMark::time);
    return marks;
  }

 private:
  struct Kept {
    uint64_t ticket;
    SampleMark mark;
  };

  std::vector<Kept> heap_;  // the highest ticket first
};

}  // namespace kvmprof::analysis
