#include "kvmprof/output/archive/tar_file.h"

#include <bzlib.h>
#include <sys/stat.h>
#include <tar.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"

namespace kvmprof::output {
namespace {

constexpr size_t kBlockSize = 512;
constexpr size_t kTarPieceSize = size_t{256} << 10;
constexpr std::array<std::byte, 2 * kBlockSize> kZeros{};
constexpr mode_t kPublicMode = 0644;

Bytes padding_after(uint64_t size) {
  return Bytes(kZeros).first(align_up(size, kBlockSize) - size);
}

// The ustar header. Names and sizes that do not fit are cut: the extended header has them whole.
std::string encode_header(char type, std::string_view name, uint64_t size, mode_t mode,
                          std::string_view target) {
  constexpr uint64_t kLargestSize = 077777777777;
  std::string block(kBlockSize, '\0');
  const auto put = [&](size_t offset, std::string_view text) {
    std::ranges::copy(text.substr(0, 100), &block[offset]);
  };
  put(0, name);
  put(100, fmt::format("{:07o}", mode));
  put(108, "0000000");  // the owner
  put(116, "0000000");  // the group
  put(124, fmt::format("{:011o}", std::min(size, kLargestSize)));
  put(136, fmt::format("{:011o}", time(nullptr)));
  put(148, "        ");  // the checksum counts itself as spaces
  block[156] = type;
  put(157, target);
  put(257, TMAGIC);
  put(263, TVERSION);
  unsigned sum = 0;
  for (const char c : block) sum += static_cast<unsigned char>(c);
  put(148, fmt::format("{:06o}", sum) + '\0');
  return block;
}

// "LENGTH KEY=VALUE\n", where the length counts its own digits.
std::string extended_field(std::string_view key, std::string_view value) {
  const std::string rest = fmt::format(" {}={}\n", key, value);
  size_t length = rest.size();
  while (length != rest.size() + std::to_string(length).size()) ++length;
  return std::to_string(length) + rest;
}

}  // namespace

class TarFile::Stream {
 public:
  explicit Stream(std::string path) : file_(std::move(path)) {
    constexpr int kLargestBlocks = 9;
    if (BZ2_bzCompressInit(&state_, kLargestBlocks, 0, 0) != BZ_OK) throw std::bad_alloc();
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  ~Stream() { BZ2_bzCompressEnd(&state_); }

  void write(Bytes bytes) {
    // NOLINTNEXTLINE(*-const-cast): libbz2 only reads it
    state_.next_in = const_cast<char*>(as_text(bytes).data());
    state_.avail_in = static_cast<unsigned>(bytes.size());
    while (state_.avail_in > 0) compress(BZ_RUN);
  }

  uint64_t finish() {
    while (compress(BZ_FINISH) != BZ_STREAM_END) continue;
    file_.commit();
    return file_size(file_.fd());
  }

 private:
  int compress(int action) {
    state_.next_out = out_.data();
    state_.avail_out = static_cast<unsigned>(out_.size());
    const int result = BZ2_bzCompress(&state_, action);
    if (result < 0) fail("cannot compress {}: bzip2 error {}", file_.name(), result);
    if (!write_fully(file_.fd(), as_bytes(out_).first(out_.size() - state_.avail_out))) {
      fail_errno("cannot write {}", file_.name());
    }
    return result;
  }

  OutputFile file_;
  bz_stream state_{};
  std::string out_ = std::string(kTarPieceSize, '\0');
};

TarFile::TarFile(std::string path) : stream_(std::make_unique<Stream>(std::move(path))) {}

TarFile::~TarFile() = default;

void TarFile::add_file(std::string_view name, int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail_errno("cannot read {}", name);
  const auto size = static_cast<uint64_t>(status.st_size);
  // The copy must not be open to more users than the original is.
  add_header(REGTYPE, name, size,
             (status.st_mode & S_IROTH) != 0 ? kPublicMode : S_IRUSR | S_IWUSR);
  ByteBuffer buffer(kTarPieceSize);
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const MutableBytes piece = MutableBytes(buffer).first(std::min(buffer.size(), size - offset));
    if (read_fully_at(fd, piece, offset) != piece.size()) fail("cannot read all of {}", name);
    stream_->write(piece);
  }
  stream_->write(padding_after(size));
}

void TarFile::add_file(std::string_view name, Bytes contents) {
  add_header(REGTYPE, name, contents.size(), kPublicMode);
  add_padded(contents);
}

void TarFile::add_link(std::string_view name, std::string_view target) {
  add_header(SYMTYPE, name, 0, ACCESSPERMS, target);
}

uint64_t TarFile::finish() {
  stream_->write(kZeros);
  return stream_->finish();
}

void TarFile::add_header(char type, std::string_view name, uint64_t size, mode_t mode,
                         std::string_view target) {
  constexpr char kExtendedHeader = 'x';
  std::string fields = extended_field("path", name) + extended_field("size", std::to_string(size));
  if (!target.empty()) fields += extended_field("linkpath", target);
  add_padded(as_bytes(encode_header(kExtendedHeader, "PaxHeader", fields.size(), kPublicMode, {})));
  add_padded(as_bytes(fields));
  add_padded(as_bytes(encode_header(type, name, size, mode, target)));
}

void TarFile::add_padded(Bytes contents) {
  stream_->write(contents);
  stream_->write(padding_after(contents.size()));
}

}  // namespace kvmprof::output
