#pragma once

#include <thread>

#include "destinations/destination.h"
#include "destinations/recent_records.h"
#include "destinations/sorted_rounds.h"

namespace kvmprof::record {

// Stands in front of a live reader's pipe, and keeps the last minutes of the recording. A thread of
// its own writes them to a file when they are ordered, so the recording never waits for that.
class WindowKeeper : public Destination {
 public:
  using PipeMaker = std::function<std::unique_ptr<Destination>(const perfdata::Metadata&)>;

  WindowKeeper(const RecordSettings& settings, const perfdata::Metadata& metadata,
               const PipeMaker& make_pipe);

  void write(Bytes records) override;
  void finish_init() override;
  void flush(RecordingContents& contents) override;
  void finish(RecordingContents& contents) override { pipe_->finish(contents); }
  void abandon(RecordingContents& contents) override { pipe_->abandon(contents); }
  bool wants_empty_rounds() const override { return true; }
  bool wants_switch() override;
  void ask_for_switch() override { is_asked_ = true; }
  void switch_if_due(RecordingContents& contents) override;
  uint64_t size() const override { return pipe_->size(); }
  std::string name() const override { return pipe_->name(); }

 private:
  // An order on its way. The writing thread has it in the end.
  struct Job {
    WindowOrder order;
    uint64_t end = 0;
    perfdata::Metadata metadata;
    std::shared_ptr<RecentRecords::Loan> loan;
  };

  static WrittenWindow fill(Job& job);
  bool is_for_pipe(perfdata::Record record) const;
  void end_round();
  void forget_unused(RecordingContents& contents);

  std::shared_ptr<WindowOrders> orders_;
  clockid_t clock_;
  perfdata::EventIndex index_;
  std::vector<bool> is_aside_;  // by event
  std::unique_ptr<Destination> pipe_;
  RecentRecords recent_;
  SortedRounds rounds_;
  uint64_t last_forgetting_ = 0;
  std::shared_ptr<Job> job_;  // that waits for its last records
  bool is_asked_ = false;
  std::optional<uint64_t> cut_;
  std::atomic<bool> is_writing_ = false;
  std::jthread writer_;
};

}  // namespace kvmprof::record
