#pragma once

#include <utility>

#include "kvmprof/perfdata/write/round_sorter.h"

namespace kvmprof::record {

// Delivers a recording in time order, with such ends of rounds that a file may begin anywhere in
// it.
class SortedRounds {
 public:
  // `on_round` is called after each round, also an empty one.
  SortedRounds(std::span<const perfdata::Event> events, perfdata::RoundSorter::Receiver receiver,
               std::function<void()> on_round)
      : receiver_(std::move(receiver)),
        on_round_(std::move(on_round)),
        sorter_(events, std::bind_front(&SortedRounds::take, this)) {}

  void push(Bytes records) { sorter_.push(records); }
  void release_all() { sorter_.release_all(); }
  uint64_t newest_time() const { return sorter_.newest_time(); }
  // No older record can come.
  uint64_t settled_time() const { return settled_; }

 private:
  void take(const perfdata::Record& record, Bytes encoded) {
    if (record.type != perfdata::RecordType::FinishedRound) {
      round_has_records_ = true;
      return receiver_(record, encoded);
    }
    settled_ = std::exchange(newest_of_last_round_, sorter_.newest_time());
    on_round_();
    if (!std::exchange(round_has_records_, false)) return;
    // The second end has a reader take all these records, before the next one that has no time.
    receiver_(record, encoded);
    receiver_(record, encoded);
  }

  perfdata::RoundSorter::Receiver receiver_;
  std::function<void()> on_round_;
  perfdata::RoundSorter sorter_;
  bool round_has_records_ = false;
  uint64_t newest_of_last_round_ = 0;
  uint64_t settled_ = 0;
};

}  // namespace kvmprof::record
