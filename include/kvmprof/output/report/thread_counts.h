#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// `report --threads`: what each thread's counters came to, which `record -s` has the kernel tell
// as the thread ends. For the onlooker of a resolver whose source copies what wants() says.
class ThreadCounts : public resolve::SampleSink {
 public:
  enum class Layout : uint8_t { RowPerThread, RowPerCount };

  explicit ThreadCounts(const perfdata::RecordSource& source) : source_(source) {}

  static bool wants(perfdata::RecordType type) { return type == perfdata::RecordType::Read; }

  void on_verbatim(const resolve::ResolvedVerbatim& verbatim) override;
  bool empty() const { return threads_.empty(); }
  void print(Layout layout, Output& out) const;

 private:
  using Thread = std::pair<int32_t, int32_t>;  // pid and tid

  uint64_t count(Thread thread, size_t event) const;

  const perfdata::RecordSource& source_;
  // Both in order of first appearance.
  std::vector<Thread> threads_;
  std::vector<size_t> events_;
  absl::flat_hash_map<Thread, absl::flat_hash_map<size_t, uint64_t>> counts_;
};

}  // namespace kvmprof::output
