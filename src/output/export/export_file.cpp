#include "kvmprof/output/export/export_file.h"

#include <unistd.h>

#define ZLIB_CONST
#include <zlib.h>

#include "kvmprof/base/error.h"

namespace kvmprof::output {
namespace {

constexpr size_t kPieceSize = size_t{128} << 10;

}  // namespace

class ExportFile::Gzip {
 public:
  Gzip() {
    constexpr int kLevel = 3;
    constexpr int kWithGzipHeader = 16;
    if (deflateInit2(&state_, kLevel, Z_DEFLATED, MAX_WBITS + kWithGzipHeader, MAX_MEM_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { deflateEnd(&state_); }

  void pack(std::string_view text, bool is_last, ExportFile& file) {
    state_.next_in = reinterpret_cast<const Bytef*>(text.data());
    state_.avail_in = static_cast<uInt>(text.size());
    for (bool has_more = true; has_more; has_more = state_.avail_out == 0) {
      state_.next_out = reinterpret_cast<Bytef*>(packed_.data());
      state_.avail_out = kPieceSize;
      deflate(&state_, is_last ? Z_FINISH : Z_NO_FLUSH);
      file.write(Bytes(packed_).first(kPieceSize - state_.avail_out));
    }
  }

 private:
  z_stream state_{};
  ByteBuffer packed_ = ByteBuffer(kPieceSize);
};

ExportFile::ExportFile(std::string path, Packing packing)
    : file_(std::move(path), OutputFile::kAsUmaskAllows) {
  if (packing == Packing::Plain) return;
  if (isatty(file_.fd()) != 0)
    fail("{} is a terminal; redirect it, or name a file with -o", file_.name());
  gzip_ = std::make_unique<Gzip>();
}

ExportFile::~ExportFile() = default;

void ExportFile::flush_if_full() {
  if (size() >= kPieceSize) flush(/*is_last=*/false);
}

uint64_t ExportFile::finish() {
  flush(/*is_last=*/true);
  file_.commit();
  return written_;
}

void ExportFile::flush(bool is_last) {
  gzip_ ? gzip_->pack(text(), is_last, *this) : write(as_bytes(text()));
  clear();
}

void ExportFile::write(Bytes bytes) {
  if (!write_fully(file_.fd(), bytes)) fail_errno("cannot write {}", file_.name());
  written_ += bytes.size();
}

}  // namespace kvmprof::output
