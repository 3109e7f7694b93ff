// The form that `perf record --threads` writes: a file called "data" with the header, and beside
// it one bare stream of records for each thread of the recorder. These have no rounds.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "kvmprof/perfdata/format/event_index.h"

#include "read/record_stream.h"

namespace kvmprof::perfdata {

// A first pass notes how early the rest of a stream can still be, at steps along it. That stands
// in for rounds, so that no stream has to be held whole.
class DirectoryStream {
 public:
  DirectoryStream(const std::string& path, const EventIndex& index, std::endian order,
                  ChunkPool& pool);

  const Input& input() const { return input_; }
  RecordStream& records() { return records_; }

  // No record with a time that is yet to be read is earlier than this.
  uint64_t earliest() const { return steps_.empty() ? UINT64_MAX : steps_.front().earliest; }
  bool has_steps() const { return !steps_.empty(); }
  // The number of records to read now.
  size_t take_step();

 private:
  struct Step {
    size_t records = 0;
    uint64_t earliest = UINT64_MAX;
  };

  Input input_;
  RecordStream records_;
  std::deque<Step> steps_;
};

// A file, "-" for standard input, or the header of a directory.
Input open_input(const std::string& path);
// Opens a file whose name the user did not give.
Input open_directory_member(const std::string& path);

}  // namespace kvmprof::perfdata
