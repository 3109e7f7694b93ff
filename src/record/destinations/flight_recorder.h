#pragma once

#include "kvmprof/perfdata/write/writer.h"

#include "destinations/destination.h"
#include "destinations/file_series.h"
#include "destinations/record_window.h"
#include "destinations/sorted_rounds.h"
#include "destinations/window_edge.h"

namespace kvmprof::record {

// The output of --overwrite: the last samples, at the end and at each switch.
//
// All records pass through a window in memory, in time order. Those that fall out of it go into the
// preamble, which so tells what the window's oldest sample depends on. The kernel's own overwriting
// of its rings could not do that, nor hold what probes and waits add.
//
// If some event is not overwritten, the file begins at once, and gets all that falls out of the
// window but the others' samples.
class FlightRecorder : public Destination {
 public:
  FlightRecorder(const RecordSettings& settings, OutputFile& first,
                 const perfdata::Metadata& metadata, Overwriting overwriting,
                 Diagnostics& diagnostics);

  void write(Bytes records) override { rounds_.push(records); }
  void finish_init() override;
  void flush(RecordingContents& contents) override;
  void finish(RecordingContents& contents) override;
  void abandon(RecordingContents& contents) override;
  bool wants_empty_rounds() const override { return true; }
  void ask_for_switch() override { is_asked_ = true; }
  void ask_for_switch_at(uint64_t time) override;
  void switch_if_due(RecordingContents& contents) override;
  SampleCounts overwritten() const override { return overwritten_; }
  uint64_t size() const override { return finished_size_ + (writer_ ? writer_->size() : 0); }
  std::string name() const override;

 private:
  void take_in(const perfdata::Record& record, Bytes encoded);
  void end_round();
  bool is_overwritable(const perfdata::Record& record) const;
  bool must_drop_oldest() const;
  void drop_oldest();
  void write_record(const perfdata::Record& record, Bytes encoded);
  void write_preamble();
  void write_until(uint64_t time);
  void switch_at(uint64_t time, RecordingContents& contents);
  void finish_file(RecordingContents& contents);
  void begin_file(UniqueFd fd, RecordingContents& contents);
  void leave_if_overwritten(RecordingContents& contents);

  Overwriting overwriting_;
  bool keeps_some_event_;
  bool is_series_;
  perfdata::Writer::Settings format_;
  Diagnostics& diagnostics_;
  std::unique_ptr<FileSeries> series_;  // if names get the time
  std::optional<perfdata::Writer> writer_;
  bool has_preamble_;  // whether records may follow in the file
  WindowEdge edge_;
  RecordWindow window_;
  SortedRounds rounds_;
  std::vector<uint64_t> cuts_;  // the times at which files are to end: the next, and the latest
  bool is_asked_ = false;
  uint64_t newest_in_window_ = 0;
  uint64_t last_dropped_ = 0;  // the time of an overwritable record
  std::optional<perfdata::TimeSpan> sample_times_;
  SampleCounts overwritten_;
  uint64_t finished_size_ = 0;
};

}  // namespace kvmprof::record
