#include "elf/mini_debug.h"

#include <lzma.h>

#include <utility>

namespace kvmprof::symbols {
namespace {

// Symbol tables shrink about tenfold, and `xz -9` wants 65 MB to unpack.
constexpr size_t kMaxImageSize = size_t{256} << 20;
constexpr uint64_t kMaxDecoderMemory = uint64_t{128} << 20;
constexpr size_t kStep = size_t{64} << 10;

// Empty when `packed` is damaged or too large.
ByteBuffer unpack_xz(Bytes packed) {
  lzma_stream stream{};
  const CHandle<lzma_stream, lzma_end> owner(&stream);
  lzma_ret status = lzma_stream_decoder(&stream, kMaxDecoderMemory, 0);
  stream.next_in = reinterpret_cast<const uint8_t*>(packed.data());
  stream.avail_in = packed.size();
  ByteBuffer image;
  while (status == LZMA_OK && image.size() < kMaxImageSize) {
    image.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<uint8_t*>(image.data()) + stream.total_out;
    stream.avail_out = kStep;
    status = lzma_code(&stream, LZMA_FINISH);
  }
  image.resize(status == LZMA_STREAM_END ? stream.total_out : 0);
  return image;
}

}  // namespace

std::shared_ptr<const ElfFile> unpack_mini_debug(const ElfFile& file) {
  const ElfSection* const section = file.section(".gnu_debugdata");
  if (section == nullptr) return nullptr;
  ByteBuffer image = unpack_xz(file.contents(*section).rest());
  return image.empty() ? nullptr : ElfFile::from_bytes(std::move(image));
}

}  // namespace kvmprof::symbols
