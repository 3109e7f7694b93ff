#pragma once

#include <algorithm>

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/perfdata/write/writer.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::record {

class RotationPreamble;

// What a destination may ask of the recording. With -N, those that save do nothing.
class RecordingContents {
 public:
  virtual ~RecordingContents() = default;

  virtual perfdata::Metadata completed_metadata() const = 0;
  // Each copies files that samples fell in to the build-id cache.
  virtual void save_unreachable_files() = 0;
  virtual void save_in_background() = 0;
  // True until they are saved.
  virtual bool save_large_files_in_background() = 0;
  virtual void save_all_files() = 0;
  // Between two files of a series: drops what no process needs any more, from the preamble too.
  virtual void forget_unused(RotationPreamble& preamble) = 0;
};

// The events of which only the last samples are kept.
struct Overwriting {
  std::vector<bool> events;
  uint64_t bytes = 0;  // of their samples

  bool is_wanted() const { return std::ranges::count(events, true) > 0; }
};

struct SampleCounts {
  uint64_t host = 0;
  uint64_t guest = 0;
};

// Where a recording goes. Each kind knows when its reader needs the programs in the build-id cache.
class Destination {
 public:
  virtual ~Destination() = default;

  // Whole records, back to back.
  virtual void write(Bytes records) = 0;
  // Closes the records that describe what already ran.
  virtual void finish_init() = 0;
  // Makes all that was written readable. Called a few times a second.
  virtual void flush(RecordingContents& contents) = 0;
  virtual void finish(RecordingContents& contents) = 0;
  // In place of finish() after a failure, so that what was written keeps its names.
  virtual void abandon(RecordingContents& contents) { contents.save_all_files(); }

  // For a hardware trace. Null where the recording is cut, thinned out or read as it is made.
  virtual perfdata::Writer* lasting_writer() { return nullptr; }
  // Whether someone waits for the last round's records, which only further rounds set free.
  virtual bool wants_empty_rounds() const { return false; }
  // True once for each switch that the destination itself has been asked for.
  virtual bool wants_switch() { return false; }
  // Ends the file of a series as soon as it has all records of the round in progress.
  virtual void ask_for_switch() {}
  // The same for a sample that is about to be written. The file may end right after it.
  virtual void ask_for_switch_at(uint64_t /*time*/) { ask_for_switch(); }
  virtual void switch_if_due(RecordingContents& /*contents*/) {}

  virtual SampleCounts overwritten() const { return {}; }
  // The bytes written so far, to all files.
  virtual uint64_t size() const = 0;
  // After finish(), for messages.
  virtual std::string name() const = 0;
};

// A file, a pipe, a live reader's pipe or a series of files, as the settings and `output` say.
std::unique_ptr<Destination> make_destination(const RecordSettings& settings, OutputFile& output,
                                              const perfdata::Metadata& metadata,
                                              const Overwriting& overwriting,
                                              Diagnostics& diagnostics);

// Appends a record that the recorder makes up, in the layout of `event`.
void encode_synthesized(const decltype(perfdata::Sideband::what)& what, uint64_t time,
                        const perfdata::Event& event, ByteBuffer& out);

inline void extend(std::optional<perfdata::TimeSpan>& span, uint64_t time) {
  span = span ? perfdata::TimeSpan{std::min(span->first, time), std::max(span->last, time)}
              : perfdata::TimeSpan{time, time};
}

}  // namespace kvmprof::record
