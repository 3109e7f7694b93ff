#pragma once

#include <memory>
#include <string>

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

// What an export is written to. A file appears whole in finish(), or not at all.
class ExportFile : public TextBuffer {
 public:
  enum class Packing : uint8_t { Plain, Gzip };

  // "-" is standard output. Refuses to send gzip to a terminal.
  ExportFile(std::string path, Packing packing);
  ~ExportFile();

  // Writers call this between items.
  void flush_if_full();
  // Returns the size.
  uint64_t finish();

 private:
  class Gzip;

  void flush(bool is_last);
  void write(Bytes bytes);

  OutputFile file_;
  std::unique_ptr<Gzip> gzip_;
  uint64_t written_ = 0;
};

}  // namespace kvmprof::output
