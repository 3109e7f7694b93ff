#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "destinations/record_window.h"
#include "destinations/window_edge.h"

namespace kvmprof::record {

// The last records of a recording, in blocks that never change, so that another thread can write
// them out while more come. Those that are too old or too many go past the edge.
class RecentRecords {
 public:
  struct Block {
    RecordWindow records;
    uint64_t newest = 0;
  };

  // What the window held at one moment. Any thread may use it, for as long as the window exists.
  class Loan {
   public:
    Loan(const RecentRecords& lender, uint64_t since);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { give_back_edge(); }

    // Writes all records from start() on, after those that they depend on and what `more` adds to
    // those. Returns the times of the samples. Once only.
    std::optional<perfdata::TimeSpan> write_to(perfdata::Writer& writer,
                                               const std::function<ByteBuffer()>& more);
    uint64_t start() const { return start_; }
    // Whether the limit on bytes is what makes it start later than was asked.
    bool lacked_room() const { return lacked_room_; }

   private:
    void give_back_edge();

    const RecentRecords* lender_;  // until its edge has been copied
    std::deque<std::shared_ptr<const Block>> blocks_;
    uint64_t start_;
    bool lacked_room_;
  };

  RecentRecords(const std::vector<perfdata::Event>& events, uint64_t span, uint64_t most_bytes)
      : span_(span), most_bytes_(most_bytes), edge_(events) {}

  // As SortedRounds delivers them.
  void add(const perfdata::Record& record, Bytes encoded);
  // All records so far only describe what already ran.
  void begin_at(uint64_t now);
  void drop_old(uint64_t now);
  // Of what came since this time, or of as much of that as is left.
  std::shared_ptr<Loan> lend(uint64_t since);

  // Null while a loan needs it as it is.
  RotationPreamble* preamble() { return borrowers_ == 0 ? &edge_.preamble() : nullptr; }
  uint64_t memory() const { return sealed_bytes_ + open_.records.memory(); }

 private:
  void seal();
  void drop_while(const std::function<bool(const Block&)>& must_go);

  uint64_t span_;
  uint64_t most_bytes_;
  WindowEdge edge_;
  mutable std::atomic<int> borrowers_ = 0;  // of the edge, which nothing passes meanwhile
  std::deque<std::shared_ptr<const Block>> blocks_;
  uint64_t sealed_bytes_ = 0;
  Block open_;
  uint64_t next_seal_ = 0;
  uint64_t whole_since_ = 0;  // no record of this time or a later one has been dropped
  uint64_t roomy_since_ = 0;  // the same, for lack of room
};

}  // namespace kvmprof::record
