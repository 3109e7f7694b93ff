#pragma once

#include <cstddef>

#include <benchmark/benchmark.h>

namespace kvmprof {

// Adds the column "each": the time for one of the `count` things that an iteration does.
inline void show_time_of_each(benchmark::State& state, size_t count) {
  state.counters["each"] = {
      static_cast<double>(count),
      benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

}  // namespace kvmprof
