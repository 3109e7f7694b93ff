// With `--call-graph fp,defer` a sample's stack ends in a cookie, and the user half follows in a
// record of its own when the thread leaves the kernel.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/perfdata/read/record_source.h"

namespace kvmprof::perfdata {

// PERF_CONTEXT_USER_DEFERRED, which the cookie follows.
constexpr auto kDeferredContext = static_cast<uint64_t>(-640);

bool defers_stacks(std::span<const Event> events);

// A queue that joins the halves. Records leave it in the order in which they came, so all wait
// behind a sample whose user half is still to come. No cookie and no user half leaves on its own.
class DeferredStacks {
 public:
  // What becomes of the sample at the front when the queue is full.
  enum class Overflow : uint8_t {
    GiveUp,    // it leaves without its user half
    Overtake,  // it steps aside until its thread is next heard of
  };

  static constexpr size_t kCapacity = size_t{32} << 20;
  static constexpr uint64_t kTheEnd = UINT64_MAX;

  DeferredStacks(std::span<const Event> events, std::endian order, Overflow overflow);

  // Copies the record, whose event must be set. A user half must come after its samples.
  // `arrival` is on any clock of the caller's.
  void push(const Record& record, uint64_t arrival = 0);
  // Replaces the batch with records that are ready, and returns whether there are any. Samples that
  // arrived before `overdue` wait no longer; pass kTheEnd when nothing more will come.
  bool pop(RecordBatch& batch, uint64_t overdue = 0);

  // Samples that left without their user half, and those that left out of order.
  uint64_t incomplete() const { return incomplete_; }
  uint64_t overtaken() const { return overtaken_; }

 private:
  using Key = std::pair<int32_t, uint64_t>;  // tid and cookie

  // Where a sample's stack is in its body, or a user half's addresses in theirs.
  struct Half {
    Key key;
    uint32_t offset = 0;
    uint32_t count = 0;    // without the marker and the cookie
    uint64_t user_ip = 0;  // of a sample that was taken in user mode
  };
  struct Entry {
    Record record;  // only the size of its body is valid
    uint64_t position = 0;
    uint64_t arrival = 0;
    std::optional<Half> half;
  };
  struct UserHalf {
    uint64_t position = 0;
    uint32_t count = 0;
  };
  struct Waiter {
    Entry entry;
    ByteBuffer body;
  };

  std::optional<Half> half_of_sample(const Record& record) const;
  std::optional<Half> user_half_of(const Record& record) const;
  int32_t thread_of(int32_t tid, const Record& record) const;
  Bytes bytes_at(uint64_t position, size_t size) const;
  bool take_front(uint64_t overdue);
  bool take_sample(const Entry& entry, Bytes body, uint64_t overdue);
  bool release_waiter_of(int32_t tid);
  void release(std::multimap<int32_t, Waiter>::iterator waiter);
  void emit(Record record, Bytes body);
  void emit_joined(const Entry& sample, Bytes body);

  std::vector<Attr> attrs_;
  std::endian order_;
  Overflow overflow_;

  std::deque<Entry> queue_;
  ByteBuffer bodies_;
  uint64_t dropped_ = 0;  // the position of the first of `bodies_`
  absl::flat_hash_map<Key, UserHalf> user_halves_;
  std::multimap<int32_t, Waiter> aside_;  // by tid
  size_t bytes_aside_ = 0;

  std::vector<std::pair<Record, size_t>> ready_;  // each with the size of its body
  ByteBuffer ready_bodies_;
  ByteBuffer joined_;
  uint64_t incomplete_ = 0;
  uint64_t overtaken_ = 0;
};

}  // namespace kvmprof::perfdata
