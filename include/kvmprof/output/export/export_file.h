#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/text_buffer.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name

namespace kvmprof::output {

// What an export is written to. A file appears whole in finish(), or not at all.
class ExportFile : public TextBuffer {
 public:
  enum class Packing : uint8_t { Plain, Gzip };

  // "-" is standard output. Refuses to send gzip to a terminal.
  ExportFile(const std::string& path, Packing packing);
  // For a file that is open already, and stays the caller's. `name` is for messages.
  ExportFile(int fd, std::string name, Packing packing);

  // Writers call this between items.
  void flush_if_full();
  // Returns the size, which zlib does not tell of a pipe.
  std::optional<uint64_t> finish();

 private:
  void start_packing();
  void flush();

  std::optional<OutputFile> file_;
  int fd_;
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;
  uint64_t written_ = 0;
};

}  // namespace kvmprof::output
