#pragma once

#include "kvmprof/perfdata/write/round_sorter.h"
#include "kvmprof/perfdata/write/running_totals.h"
#include "kvmprof/perfdata/write/writer.h"

#include "destinations/destination.h"
#include "destinations/file_series.h"
#include "destinations/rotation_preamble.h"

namespace kvmprof::record {

// The files of --switch-output. Each begins with the earlier records that still hold.
//
// Records go to the file as they come. A switch cuts at the newest time of a round, but older
// records may follow for one more round, and the cache may need a while longer. Until then, records
// wait in memory for their file, and lie at the end of the old one too, in case of a SIGKILL.
class RotatingWriter : public Destination {
 public:
  RotatingWriter(const RecordSettings& settings, OutputFile& first,
                 const perfdata::Metadata& metadata, Diagnostics& diagnostics);

  void write(Bytes records) override;
  void finish_init() override;
  void flush(RecordingContents& contents) override;
  void finish(RecordingContents& contents) override;
  bool wants_empty_rounds() const override { return true; }
  void ask_for_switch() override { is_asked_ = true; }
  void switch_if_due(RecordingContents& contents) override;
  uint64_t size() const override { return finished_size_ + (writer_ ? writer_->size() : 0); }
  std::string name() const override { return series_->description(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Cut {
    uint64_t time = 0;
    bool follows_a_lull = false;
    bool is_complete = false;  // no older record can come
    ByteBuffer before;
    ByteBuffer after;
    ByteBuffer unflushed;                             // of both, as they came
    std::unique_ptr<perfdata::RunningTotals> totals;  // of the old file with all of those
  };

  perfdata::Writer::Settings format() const { return {series_->path(), false, compression_level_}; }
  void write_record(const perfdata::Record& record, Bytes encoded);
  Bytes with_counts(perfdata::RunningTotals* totals, const perfdata::Record& record, Bytes encoded);
  void note_in_file(const perfdata::Record& record, Bytes encoded);
  void end_round();
  void call_off_cut();
  void replay(Bytes records);
  void finish_file(RecordingContents& contents);
  void begin_file(UniqueFd fd, RecordingContents& contents);
  void leave_if_overwritten(RecordingContents& contents);

  int compression_level_;
  std::optional<uint64_t> size_limit_;
  Diagnostics& diagnostics_;
  std::unique_ptr<FileSeries> series_;
  std::optional<perfdata::Writer> writer_;
  RotationPreamble preamble_;
  perfdata::RoundSorter sorter_;                     // for the preamble
  std::unique_ptr<perfdata::RunningTotals> totals_;  // so that each file counts from zero
  ByteBuffer rewritten_;
  std::optional<Cut> cut_;
  bool is_asked_ = false;
  bool is_replaying_ = false;
  std::optional<perfdata::TimeSpan> sample_times_;
  uint64_t newest_ = 0;
  uint64_t newest_of_last_round_ = 0;
  Clock::time_point last_news_;  // the end of the last round with a newer record
  uint64_t initial_size_ = 0;
  uint64_t finished_size_ = 0;
};

}  // namespace kvmprof::record
