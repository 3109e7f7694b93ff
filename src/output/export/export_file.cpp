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
    : file_(std::in_place, path, OutputFile::kAsUmaskAllows),
      fd_(file_->fd()),
      name_(file_->name()),
      gzip_(nullptr, gzclose) {
  // Text on standard output is like any report: whoever adds stderr to it wants to read both.
  if (packing != Packing::Plain || path != OutputFile::kStandardOutput) file_->keep_messages_out();
  if (packing == Packing::Gzip) start_packing();
}

ExportFile::ExportFile(int fd, std::string name, Packing packing)
    : fd_(fd), name_(std::move(name)), gzip_(nullptr, gzclose) {
  if (packing == Packing::Gzip) start_packing();
}

void ExportFile::start_packing() {
  if (isatty(fd_) != 0) fail("{} is a terminal; redirect it, or name a file with -o", name_);
  gzip_.reset(gzdopen(fcntl(fd_, F_DUPFD_CLOEXEC, 0), "wb3"));
  if (!gzip_) fail_errno("cannot write {}", name_);
  gzbuffer(gzip_.get(), kPieceSize);
}

void ExportFile::flush_if_full() {
  if (size() >= kPieceSize) flush();
}

std::optional<uint64_t> ExportFile::finish() {
  flush();
  const bool is_packed = gzip_ != nullptr;
  if (is_packed && gzclose(gzip_.release()) != Z_OK) fail_errno("cannot write {}", name_);
  if (file_) file_->commit();
  if (!is_packed) return written_;
  return file_ && file_->is_in_place() ? std::nullopt : std::optional(file_size(fd_));
}

void ExportFile::flush() {
  const bool is_written = gzip_ ? gzfwrite(text().data(), 1, size(), gzip_.get()) == size()
                                : write_fully(fd_, as_bytes(text()));
  if (!is_written) fail_errno("cannot write {}", name_);
  written_ += size();
  clear();
}

}  // namespace kvmprof::output
