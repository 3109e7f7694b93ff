#pragma once

#include <zlib.h>

#include <optional>
#include <string_view>

#include "kvmprof/base/os/file.h"

namespace kvmprof::http {

// Whether an Accept-Encoding header allows gzip.
bool accepts_gzip(std::string_view accepted);

// Compresses a file piece by piece, as its client reads, so that no other client waits for it.
class GzipBody {
 public:
  // What zlib and the buffers take.
  static constexpr uint64_t kMemory = uint64_t{320} << 10;

  explicit GzipBody(UniqueFd file);
  GzipBody(const GzipBody&) = delete;
  GzipBody& operator=(const GzipBody&) = delete;
  ~GzipBody() { deflateEnd(&stream_); }

  // Zero at the end, and nothing after a failure.
  std::optional<size_t> read(MutableBytes out);

 private:
  UniqueFd file_;
  uint64_t position_ = 0;
  bool has_read_all_ = false;
  ByteBuffer input_;
  z_stream stream_{};
};

}  // namespace kvmprof::http
