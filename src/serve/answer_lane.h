#pragma once

#include <functional>
#include <map>
#include <thread>

#include "kvmprof/http/front_end.h"

#include "history/history_keeper.h"
#include "history/history_replay.h"

namespace kvmprof::serve {

// An answer that is to be made of the history's samples.
struct AnswerOrder {
  Range<uint64_t> times;          // which may lie ahead
  std::optional<std::string> vm;  // as VmRoster::owners_called() takes it
  // If set, the only VM meant, even if another of that name starts while the order waits.
  std::optional<resolve::MachineId> owner;
  std::optional<size_t> event;
  bool is_scrape = false;  // then its labels become series
  // Runs on a thread of its own. It gets less than the times above if the history has less.
  std::function<http::Answer(HistoryReplay& samples, Range<uint64_t> times)> write;
};

// Makes answers one at a time, each when its last sample is in. The caller's thread, which must
// keep reading from the recorder, only copies the samples, in short steps; another thread writes
// them. So neither a large answer nor a thousand that are due hold up the recording, and a waiting
// order costs next to nothing.
class AnswerLane {
 public:
  using Deliver = std::function<void(http::RequestId, http::Answer)>;

  AnswerLane(HistoryKeeper& keeper, const ServeSettings& settings, Deliver deliver,
             Diagnostics& diagnostics);

  void add(http::RequestId id, AnswerOrder order);
  void cancel(http::RequestId id);
  // One short step. False when there is nothing to do but wait.
  bool advance();

  // Readable when the other thread is done.
  int fd() const { return written_.get(); }
  size_t size() const { return waiting_.size() + (job_ ? 1 : 0); }
  // The earliest time that a waiting order needs.
  uint64_t needed_from() const;

 private:
  struct Ticket {
    http::RequestId id;
    AnswerOrder order;
  };

  struct AnswerJob {
    Ticket ticket;
    std::unique_ptr<HistoryReplay> replay;
    http::Answer answer;
    std::string failure;
    std::jthread writer;  // last, so that it ends first
  };

  bool begin_next();
  void start_writing();
  void write(AnswerJob& job) const;
  bool deliver_if_written();

  HistoryKeeper& keeper_;
  const ServeSettings& settings_;
  Deliver deliver_;
  Diagnostics& diagnostics_;
  UniqueFd written_;                         // an eventfd
  std::multimap<uint64_t, Ticket> waiting_;  // by the end of their times
  std::unique_ptr<AnswerJob> job_;
};

}  // namespace kvmprof::serve
