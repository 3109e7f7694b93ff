#pragma once

#include <deque>
#include <optional>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/events/settings.h"
#include "kvmprof/perfdata/write/round_sorter.h"
#include "kvmprof/perfdata/write/writer.h"

#include "rotate/rotation_preamble.h"

namespace kvmprof::record {

// The file of a recording or, with --switch-output, its files. Records are then sorted before they
// are written, so that the stream can be cut after any round, and each file begins with those that
// still stand. Nothing that describes the host or a guest needs to know of a switch.
class RotatingWriter {
 public:
  RotatingWriter(const events::RecordSettings& settings, OutputFile& first,
                 const perfdata::Metadata& metadata, Diagnostics& diagnostics);

  // As for Writer.
  void write(Bytes records) { sorter_ ? sorter_->push(records) : writer_->write(records); }
  void finish_init();
  void finish_round() { sorter_ ? sorter_->finish_round() : writer_->finish_round(); }
  void flush() { writer_->flush(); }
  void finish(const perfdata::Metadata& metadata);

  // Makes a switch due as soon as the file has all records of the round in progress.
  void ask_for_switch();
  bool switch_is_due() const;
  void switch_file(const perfdata::Metadata& metadata);

  // Of all finished files.
  uint64_t size() const { return finished_size_; }
  std::string destination() const;

 private:
  void start_file(OutputFile& file, const perfdata::Metadata& metadata);
  void write_sorted(const perfdata::Record& record, Bytes encoded);
  void finish_file(perfdata::Metadata metadata);
  void put_aside();

  const events::RecordSettings& settings_;
  Diagnostics& diagnostics_;
  std::string name_;
  std::optional<perfdata::Writer> writer_;
  std::optional<perfdata::RoundSorter> sorter_;
  RotationPreamble standing_;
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
