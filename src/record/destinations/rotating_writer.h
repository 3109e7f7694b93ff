#pragma once

#include <deque>

#include "kvmprof/perfdata/write/round_sorter.h"
#include "kvmprof/perfdata/write/running_totals.h"
#include "kvmprof/perfdata/write/writer.h"

#include "destinations/destination.h"
#include "destinations/rotation_preamble.h"

namespace kvmprof::record {

// The files of --switch-output. Records are sorted before they are written, so that the stream can
// be cut after any round, and each file begins with the earlier records that still hold.
class RotatingWriter : public Destination {
 public:
  RotatingWriter(const RecordSettings& settings, OutputFile& first,
                 const perfdata::Metadata& metadata, Diagnostics& diagnostics);

  void write(Bytes records) override { sorter_.push(records); }
  void finish_init() override;
  void flush(RecordingContents& contents) override;
  void finish(RecordingContents& contents) override;
  bool wants_empty_rounds() const override { return true; }
  // The end of a round sets free the records of the one before.
  void ask_for_switch() override { last_round_ = last_round_.value_or(rounds_ + 2); }
  void switch_if_due(RecordingContents& contents) override;
  uint64_t size() const override { return finished_size_; }
  std::string name() const override;

 private:
  bool switch_is_due() const;
  perfdata::Writer::Settings format() const { return {name_, false, settings_.compression_level}; }
  void write_sorted(const perfdata::Record& record, Bytes encoded);
  void finish_file(RecordingContents& contents);
  void put_aside();

  const RecordSettings& settings_;
  Diagnostics& diagnostics_;
  std::string name_;
  std::optional<perfdata::Writer> writer_;
  perfdata::RoundSorter sorter_;
  RotationPreamble preamble_;
  std::optional<perfdata::RunningTotals> totals_;  // so that each file counts from zero
  ByteBuffer rewritten_;
  std::optional<perfdata::TimeSpan> sample_times_;
  uint64_t initial_size_ = 0;
  uint64_t finished_size_ = 0;
  uint64_t rounds_ = 0;
  std::optional<uint64_t> last_round_;  // of this file
  uint64_t finished_files_ = 0;
  std::deque<std::string> kept_;
  std::chrono::system_clock::time_point last_stamp_;
};

}  // namespace kvmprof::record
