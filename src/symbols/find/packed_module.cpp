#include "kvmprof/symbols/find/packed_module.h"

#include <lzma.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include <array>
#include <string_view>

#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {
namespace {

// The largest modules have some hundred megabytes, with their DWARF.
constexpr uint64_t kMaxPackedModule = uint64_t{256} << 20;
constexpr uint64_t kMaxUnpackedModule = uint64_t{1} << 30;

// Takes what a decoder makes, one piece at a time.
class UnpackedFile {
 public:
  std::byte* piece() { return piece_.data(); }
  size_t piece_size() const { return piece_.size(); }

  bool append(size_t count) {
    size_ += count;
    return size_ <= kMaxUnpackedModule && write_fully(file_.get(), Bytes(piece_).first(count));
  }

  // An archive takes its modes from the files that it packs.
  UniqueFd with_mode_of(int original) && {
    struct stat status{};
    if (fstat(original, &status) != 0 ||
        fchmod(file_.get(), (status.st_mode & S_IROTH) | S_IRUSR) != 0)
      return {};
    return std::move(file_);
  }

 private:
  UniqueFd file_{memfd_create("module", MFD_CLOEXEC)};
  ByteBuffer piece_ = ByteBuffer(size_t{256} << 10);
  uint64_t size_ = 0;
};

ByteBuffer packed_contents(int fd) {
  const uint64_t size = file_size(fd);
  ByteBuffer packed(size <= kMaxPackedModule ? size : 0);
  packed.resize(read_fully_at(fd, packed, 0).value_or(0));
  return packed;
}

bool unpack_xz_module(int fd, UnpackedFile& out) {
  constexpr uint64_t kMaxDecoderMemory = uint64_t{128} << 20;
  const ByteBuffer packed = packed_contents(fd);
  lzma_stream stream{};
  const CHandle<lzma_stream, lzma_end> owner(&stream);
  lzma_ret status = lzma_stream_decoder(&stream, kMaxDecoderMemory, 0);
  stream.next_in = reinterpret_cast<const uint8_t*>(packed.data());
  stream.avail_in = packed.size();
  while (status == LZMA_OK) {
    stream.next_out = reinterpret_cast<uint8_t*>(out.piece());
    stream.avail_out = out.piece_size();
    status = lzma_code(&stream, LZMA_FINISH);
    if (!out.append(out.piece_size() - stream.avail_out)) return false;
  }
  return status == LZMA_STREAM_END;
}

bool unpack_zstd_module(int fd, UnpackedFile& out) {
  const ByteBuffer packed = packed_contents(fd);
  const CHandle<ZSTD_DStream, ZSTD_freeDStream> stream(ZSTD_createDStream());
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  while (stream) {
    ZSTD_outBuffer output{out.piece(), out.piece_size(), 0};
    const size_t left = ZSTD_decompressStream(stream.get(), &output, &input);
    if (ZSTD_isError(left) != 0 || !out.append(output.pos)) return false;
    if (left == 0) return true;
    if (output.pos == 0 && input.pos == input.size) break;
  }
  return false;
}

bool unpack_gzip_module(int fd, UnpackedFile& out) {
  constexpr int kWithGzipHeader = MAX_WBITS + 16;
  ByteBuffer packed = packed_contents(fd);
  z_stream stream{};
  int status = inflateInit2(&stream, kWithGzipHeader);
  const CHandle<z_stream, inflateEnd> owner(&stream);
  stream.next_in = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_in = static_cast<uInt>(packed.size());
  while (status == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(out.piece());
    stream.avail_out = static_cast<uInt>(out.piece_size());
    status = inflate(&stream, Z_NO_FLUSH);
    if (!out.append(out.piece_size() - stream.avail_out)) return false;
  }
  return status == Z_STREAM_END;
}

}  // namespace

UniqueFd unpack_module(UniqueFd file) {
  std::array<std::byte, 4> start{};
  if (!file || read_fully_at(file.get(), start, 0) != start.size()) return file;
  const std::string_view magic = as_text(start);
  const auto unpack = magic == "\xfd\x37zX"           ? unpack_xz_module
                      : magic == "\x28\xb5\x2f\xfd"   ? unpack_zstd_module
                      : magic.starts_with("\x1f\x8b") ? unpack_gzip_module
                                                      : nullptr;
  if (unpack == nullptr) return file;
  UnpackedFile unpacked;
  return unpack(file.get(), unpacked) ? std::move(unpacked).with_mode_of(file.get()) : UniqueFd();
}

}  // namespace kvmprof::symbols
