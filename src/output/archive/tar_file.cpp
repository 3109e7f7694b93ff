#include "archive/tar_file.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shared_library.h"

// Linking to the library would have it, libxml2 and ICU loaded at every start of kvmprof.
#define LIBARCHIVE(name) SharedLibrary("libarchive.so.13").function<decltype(name)>(#name)

namespace kvmprof::output {
namespace {

constexpr size_t kTarPieceSize = size_t{256} << 10;
constexpr mode_t kPublicMode = 0644;

}  // namespace

// GNU's format holds a name of any length as the bytes that it is, whatever the locale.
TarFile::TarFile(std::string path)
    : file_(std::move(path)),
      tar_(LIBARCHIVE(archive_write_new)(), LIBARCHIVE(archive_write_free)) {
  if (!tar_) throw std::bad_alloc();
  check(LIBARCHIVE(archive_write_set_format_gnutar)(tar_.get()));
  check(LIBARCHIVE(archive_write_add_filter_bzip2)(tar_.get()));
  check(LIBARCHIVE(archive_write_open_fd)(tar_.get(), file_.fd()));
}

void TarFile::add_file(const std::string& name, int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_errno("cannot read {}", name);
  const auto size = static_cast<uint64_t>(status.st_size);
  // The copy must not be open to more users than the original is.
  add_header(name, S_IFREG | ((status.st_mode & S_IROTH) != 0 ? kPublicMode : S_IRUSR | S_IWUSR),
             size);
  ByteBuffer buffer(kTarPieceSize);
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const MutableBytes piece = MutableBytes(buffer).first(std::min(buffer.size(), size - offset));
    if (read_fully_at(fd, piece, offset) != piece.size()) fail("cannot read all of {}", name);
    write(piece);
  }
}

void TarFile::add_file(const std::string& name, Bytes contents) {
  add_header(name, S_IFREG | kPublicMode, contents.size());
  write(contents);
}

void TarFile::add_link(const std::string& name, const std::string& target) {
  add_header(name, S_IFLNK | ACCESSPERMS, 0, target.c_str());
}

uint64_t TarFile::finish() {
  check(LIBARCHIVE(archive_write_close)(tar_.get()));
  file_.commit();
  return file_size(file_.fd());
}

void TarFile::add_header(const std::string& name, mode_t mode, uint64_t size, const char* target) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(
      LIBARCHIVE(archive_entry_new)(), LIBARCHIVE(archive_entry_free));
  if (!entry) throw std::bad_alloc();
  LIBARCHIVE(archive_entry_copy_pathname)(entry.get(), name.c_str());
  LIBARCHIVE(archive_entry_copy_symlink)(entry.get(), target);
  LIBARCHIVE(archive_entry_set_mode)(entry.get(), mode);
  LIBARCHIVE(archive_entry_set_size)(entry.get(), static_cast<int64_t>(size));
  LIBARCHIVE(archive_entry_set_mtime)(entry.get(), time(nullptr), 0);
  check(LIBARCHIVE(archive_write_header)(tar_.get(), entry.get()));
}

void TarFile::write(Bytes bytes) {
  check(LIBARCHIVE(archive_write_data)(tar_.get(), bytes.data(), bytes.size()));
}

void TarFile::check(int64_t result) const {
  if (result >= 0) return;
  const int code = LIBARCHIVE(archive_errno)(tar_.get());
  const char* const text = LIBARCHIVE(archive_error_string)(tar_.get());
  fail("cannot write {}: {}", file_.name(), code > 0 || text == nullptr ? errno_text(code) : text);
}

}  // namespace kvmprof::output
