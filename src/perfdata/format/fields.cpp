#include "kvmprof/perfdata/format/fields.h"

#include <zstd.h>

#include <random>

namespace kvmprof::perfdata {
namespace {

constexpr size_t kHeaderStringAlignment = 64;
constexpr size_t kShortestCompressedText = 4096;
constexpr int kTextCompressionLevel = 1;
// Symbol lists shrink about fivefold. Text that shrinks more than this is padded.
constexpr uint64_t kMaxTextExpansion = 32;
constexpr uint64_t kMaxTextSize = uint64_t{256} << 20;

bool may_expand(uint64_t stored, uint64_t expanded) {
  return expanded <= stored * kMaxTextExpansion && expanded <= kMaxTextSize;
}

std::optional<ByteBuffer> compress(std::string_view text) {
  if (text.size() < kShortestCompressedText) return std::nullopt;
  ByteBuffer packed(text.size());
  const size_t size =
      ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), kTextCompressionLevel);
  if (ZSTD_isError(size) != 0 || text.size() > kMaxTextSize) return std::nullopt;
  packed.resize(size);
  if (may_expand(size, text.size())) return packed;
  // Noise, since a reader's limits go by the size of the file, which may be compressed once more.
  const auto words = static_cast<uint32_t>(text.size() / kMaxTextExpansion / sizeof(uint32_t));
  ByteWriter out(packed);
  out.u32(ZSTD_MAGIC_SKIPPABLE_START);
  out.u32(words * sizeof(uint32_t));
  std::mt19937 noise(std::random_device{}());
  for (uint32_t count = 0; count < words; ++count) out.u32(static_cast<uint32_t>(noise()));
  return packed;
}

}  // namespace

void FieldWriter::put(const std::string& text) {
  if (dialect_ == Dialect::PerfHeader) {
    out_.u32(static_cast<uint32_t>(align_up(text.size() + 1, kHeaderStringAlignment)));
    out_.c_string(text, kHeaderStringAlignment);
    return;
  }
  const std::optional<ByteBuffer> packed = compress(text);
  const Bytes stored = packed ? Bytes(*packed) : as_bytes(text);
  out_.u32(packed ? static_cast<uint32_t>(text.size()) : 0);
  out_.u32(static_cast<uint32_t>(stored.size()));
  out_.bytes(stored);
}

void FieldWriter::put(const BuildId& id) {
  out_.u8(static_cast<uint8_t>(id.bytes().size()));
  out_.bytes(id.bytes());
}

void FieldReader::get(std::string& text) {
  if (dialect_ == Dialect::PerfHeader) {
    text = in_.padded_string(in_.u32());
    return;
  }
  const uint32_t expanded_size = in_.u32();
  const Bytes stored = in_.bytes(in_.u32());
  if (text_size_ != nullptr) {
    *text_size_ += may_expand(stored.size(), expanded_size) ? expanded_size : 0;
    return;
  }
  if (expanded_size == 0) {
    text = as_text(stored);
    return;
  }
  text.resize(may_expand(stored.size(), expanded_size) ? expanded_size : 0);
  if (ZSTD_decompress(text.data(), text.size(), stored.data(), stored.size()) != expanded_size) {
    in_.fail();
  }
}

void FieldReader::get(BuildId& id) { id = BuildId(in_.bytes(in_.u8())); }

}  // namespace kvmprof::perfdata
