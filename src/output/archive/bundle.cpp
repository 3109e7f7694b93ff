#include "kvmprof/output/archive/bundle.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/nameless_file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/read/reader.h"

#include "archive/libarchive.h"

namespace kvmprof::output {
namespace {

constexpr size_t kBundlePieceSize = size_t{256} << 10;

bool starts_as_zstd(int fd) {
  std::array<std::byte, 4> magic{};
  return read_fully_at(fd, magic, 0) == magic.size() && as_text(magic) == "\x28\xb5\x2f\xfd";
}

// A name in the bundle never becomes one in the file system.
std::string key_of_bundled(const std::string& name) {
  if (!name.starts_with(kBundledCache)) return "/" + name;
  return fmt::format("{}/{}", base_name(directory_name(name)), base_name(name));
}

class BundleReader {
 public:
  BundleReader(int fd, const std::string& path)
      : name_(printable(path)),
        tar_(LIBARCHIVE(archive_read_new)(), LIBARCHIVE(archive_read_free)) {
    if (!tar_) throw std::bad_alloc();
    is_bundle_ = LIBARCHIVE(archive_read_support_filter_zstd)(tar_.get()) == ARCHIVE_OK &&
                 LIBARCHIVE(archive_read_support_format_tar)(tar_.get()) == ARCHIVE_OK &&
                 LIBARCHIVE(archive_read_open_fd)(tar_.get(), fd, kBundlePieceSize) == ARCHIVE_OK &&
                 next_header() == ARCHIVE_OK && entry_name() == kBundledRecording;
  }

  // Then the recording is the entry at hand.
  bool is_bundle() const { return is_bundle_; }

  UniqueFd unpack_entry() {
    UniqueFd file = make_nameless_file();
    if (!file) fail_errno("cannot unpack {}", name_);
    const auto read_data = LIBARCHIVE(archive_read_data);
    while (const auto size = read_data(tar_.get(), piece_.data(), piece_.size())) {
      if (size < 0) fail_damaged();
      if (!write_fully(file.get(), Bytes(piece_).first(static_cast<size_t>(size)))) {
        fail_errno("cannot unpack {} in the folder for temporary files (TMPDIR)", name_);
      }
    }
    // Exports tell the time of a recording from that of its file.
    const timespec modified{.tv_sec = LIBARCHIVE(archive_entry_mtime)(entry_)};
    futimens(file.get(), std::array{modified, modified}.data());
    return file;
  }

  symbols::BundledFiles unpack_rest() {
    symbols::BundledFiles bundled;
    for (int status = next_header(); status != ARCHIVE_EOF; status = next_header()) {
      if (status != ARCHIVE_OK) fail_damaged();
      if (!S_ISREG(LIBARCHIVE(archive_entry_mode)(entry_))) continue;
      bundled.files[key_of_bundled(entry_name())] = unpack_entry();
    }
    return bundled;
  }

 private:
  int next_header() { return LIBARCHIVE(archive_read_next_header)(tar_.get(), &entry_); }

  std::string entry_name() const {
    const char* const name = LIBARCHIVE(archive_entry_pathname)(entry_);
    return name != nullptr ? name : "";
  }

  [[noreturn]] void fail_damaged() const {
    const char* const why = LIBARCHIVE(archive_error_string)(tar_.get());
    fail("{} is damaged: {}", name_, printable(why != nullptr ? why : "it ends early"));
  }

  std::string name_;
  std::unique_ptr<archive, int (*)(archive*)> tar_;
  archive_entry* entry_ = nullptr;  // belongs to `tar_`
  ByteBuffer piece_ = ByteBuffer(kBundlePieceSize);
  bool is_bundle_ = false;
};

}  // namespace

bool is_bundle(int fd) { return starts_as_zstd(fd) && BundleReader(fd, "").is_bundle(); }

std::unique_ptr<perfdata::RecordSource> open_recording_or_bundle(
    const std::string& path, symbols::SearchPaths* paths, Diagnostics& diagnostics,
    const perfdata::ReadSettings& settings) {
  const UniqueFd file = path == "-" ? UniqueFd() : open_regular_file(path);
  if (!file || !starts_as_zstd(file.get()))
    return perfdata::open_recording(path, diagnostics, settings);
  BundleReader bundle(file.get(), path);
  if (!bundle.is_bundle()) return perfdata::open_recording(path, diagnostics, settings);
  UniqueFd recording = bundle.unpack_entry();
  if (paths != nullptr)
    paths->bundle = std::make_shared<symbols::BundledFiles>(bundle.unpack_rest());
  return perfdata::open_recording(std::move(recording), path, diagnostics, settings);
}

std::unique_ptr<perfdata::RecordSource> open_for_several_passes(
    const std::string& path, symbols::SearchPaths* paths, Diagnostics& diagnostics,
    const perfdata::ReadSettings& settings) {
  const bool is_stdin = path == "-";
  struct stat status{};
  is_stdin ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status);
  if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))
    return open_recording_or_bundle(path, paths, diagnostics, settings);
  const std::string name = is_stdin ? "standard input" : path;
  const UniqueFd named_pipe = is_stdin ? UniqueFd() : open_for_reading(path);
  UniqueFd copy = make_nameless_file();
  ByteBuffer piece(kBundlePieceSize);
  for (;;) {
    const std::optional<size_t> size =
        read_fully(is_stdin ? STDIN_FILENO : named_pipe.get(), piece);
    if (!size) fail_errno("cannot read {}", printable(name));
    if (*size == 0) return perfdata::open_recording(std::move(copy), name, diagnostics, settings);
    if (!write_fully(copy.get(), Bytes(piece).first(*size)))
      fail_errno("cannot save {} in the folder for temporary files (TMPDIR)", printable(name));
  }
}

}  // namespace kvmprof::output
