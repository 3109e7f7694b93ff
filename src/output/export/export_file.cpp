#include "kvmprof/output/export/export_file.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "kvmprof/base/error.h"

namespace kvmprof::output {
namespace {

constexpr size_t kPieceSize = size_t{128} << 10;

}  // namespace

ExportFile::ExportFile(const std::string& path, Packing packing)
    : file_(path, OutputFile::kAsUmaskAllows), gzip_(nullptr, gzclose) {
  // Text on standard output is like any report: whoever adds stderr to it wants to read both.
  if (packing != Packing::Plain || path != OutputFile::kStandardOutput) file_.keep_messages_out();
  if (packing == Packing::Plain) return;
  if (isatty(file_.fd()) != 0)
    fail("{} is a terminal; redirect it, or name a file with -o", file_.name());
  gzip_.reset(gzdopen(fcntl(file_.fd(), F_DUPFD_CLOEXEC, 0), "wb3"));
  if (!gzip_) fail_errno("cannot write {}", file_.name());
  gzbuffer(gzip_.get(), kPieceSize);
}

void ExportFile::flush_if_full() {
  if (size() >= kPieceSize) flush();
}

std::optional<uint64_t> ExportFile::finish() {
  flush();
  const bool is_packed = gzip_ != nullptr;
  if (is_packed && gzclose(gzip_.release()) != Z_OK) fail_errno("cannot write {}", file_.name());
  file_.commit();
  if (!is_packed) return written_;
  return file_.is_in_place() ? std::nullopt : std::optional(file_size(file_.fd()));
}

void ExportFile::flush() {
  const bool is_written = gzip_ ? gzfwrite(text().data(), 1, size(), gzip_.get()) == size()
                                : write_fully(file_.fd(), as_bytes(text()));
  if (!is_written) fail_errno("cannot write {}", file_.name());
  written_ += size();
  clear();
}

}  // namespace kvmprof::output
