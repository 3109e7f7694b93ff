#include "read/directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::perfdata {

DirectoryStream::DirectoryStream(const std::string& path, const EventIndex& index,
                                 std::endian order, ChunkPool& pool)
    : input_(open_directory_member(path)), records_(input_, order, pool) {
  constexpr size_t kStepBytes = size_t{128} << 10;
  RecordStream stream(input_, order, pool);
  steps_.emplace_back();
  size_t bytes = 0;
  while (std::optional<Record> record = stream.next()) {
    if (bytes >= kStepBytes) {
      steps_.emplace_back();
      bytes = 0;
    }
    Step& step = steps_.back();
    ++step.records;
    bytes += kRecordHeaderSize + record->body.size();
    if (is_from_kernel(record->type) && index.locate(*record) && record->time != 0) {
      step.earliest = std::min(step.earliest, record->time);
    }
  }
  // One more attempt to read finds out how the stream ends.
  ++steps_.back().records;
  for (size_t step = steps_.size() - 1; step > 0; --step) {
    steps_[step - 1].earliest = std::min(steps_[step - 1].earliest, steps_[step].earliest);
  }
  input_.select(0, input_.position());
}

size_t DirectoryStream::take_step() {
  const size_t records = steps_.front().records;
  steps_.pop_front();
  return records;
}

Input open_directory_member(const std::string& path) {
  UniqueFd fd = open_regular_file(path);
  if (!fd) fail_errno("cannot open {}", printable(path));
  return {std::move(fd), printable(path)};
}

Input open_input(const std::string& path) {
  if (path == "-") {
    if (isatty(STDIN_FILENO) != 0) fail("standard input is a terminal: pipe a recording into it");
    return {UniqueFd(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)), "standard input"};
  }
  if (!is_directory(path)) return {open_for_reading(path), printable(path)};
  if (!path_exists(path + "/data")) {
    fail(
        "{} is a folder, but no recording: it has no file called data; name one of its files, "
        "since only report, export, diff and exits report read several",
        printable(path));
  }
  return open_directory_member(path + "/data");
}

}  // namespace kvmprof::perfdata
