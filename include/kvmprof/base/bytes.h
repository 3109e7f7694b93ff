// The one way in for foreign bytes, and the one way out for ours.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace kvmprof::inline base {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;
using ByteBuffer = std::vector<std::byte>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

template <typename T>
  requires std::is_trivially_copyable_v<T>
Bytes bytes_of(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
MutableBytes mutable_bytes_of(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

constexpr uint64_t align_down(uint64_t value, uint64_t alignment) {
  return value / alignment * alignment;
}

// A cursor that cannot leave its bytes. A read past the end gives zero or nothing and fails the
// reader for good, so a parser reads all its fields and asks ok() once.
class ByteReader {
 public:
  ByteReader() = default;
  explicit ByteReader(Bytes bytes, std::endian order = std::endian::native)
      : bytes_(bytes), order_(order) {}

  bool ok() const { return ok_; }
  bool at_end() const { return position_ == bytes_.size(); }
  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }
  std::endian order() const { return order_; }

  uint8_t u8() { return integer<uint8_t>(); }
  uint16_t u16() { return integer<uint16_t>(); }
  uint32_t u32() { return integer<uint32_t>(); }
  uint64_t u64() { return integer<uint64_t>(); }
  int16_t i16() { return static_cast<int16_t>(u16()); }
  int32_t i32() { return static_cast<int32_t>(u32()); }

  // An unsigned integer of 1, 2, 4 or 8 bytes.
  uint64_t word(size_t size) {
    return size == 8 ? u64() : size == 4 ? u32() : size == 2 ? u16() : u8();
  }

  Bytes bytes(uint64_t size) {
    if (size > remaining()) [[unlikely]] {
      fail();
      return {};
    }
    position_ += size;
    return bytes_.subspan(position_ - size, size);
  }

  // The bytes of `count` items, with no overflow for any count.
  Bytes array(uint64_t count, size_t item_size) {
    uint64_t size = 0;
    return bytes(__builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
  }

  // Passes a count on only if that many items of at least `item_size` bytes can still follow.
  uint64_t checked_count(uint64_t count, size_t item_size) {
    if (count <= remaining() / item_size) return count;
    fail();
    return 0;
  }

  Bytes rest() { return bytes(remaining()); }
  void skip(uint64_t size) { bytes(size); }
  ByteReader take(uint64_t size) { return ByteReader(bytes(size), order_); }

  // A reader of the same bytes, placed at `offset` from their start.
  ByteReader at(uint64_t offset) const {
    ByteReader reader(bytes_, order_);
    reader.skip(offset);
    return reader;
  }

  // A field of `size` bytes, up to its first NUL if it has one.
  std::string_view padded_string(uint64_t size) {
    const std::string_view field = as_text(bytes(size));
    return field.substr(0, field.find('\0'));
  }

  std::string_view c_string() {
    const std::string_view rest = as_text(bytes_.subspan(position_));
    const std::string_view text = rest.substr(0, rest.find('\0'));
    return bytes(text.size() + 1).empty() ? std::string_view() : text;
  }

  void fail() {
    ok_ = false;
    position_ = bytes_.size();
  }

 private:
  template <typename T>
  T integer() {
    if (sizeof(T) > remaining()) [[unlikely]] {
      fail();
      return 0;
    }
    T value;
    std::memcpy(&value, bytes_.data() + position_, sizeof(T));
    position_ += sizeof(T);
    if (order_ == std::endian::native) [[likely]] {
      return value;
    }
    return static_cast<T>(__builtin_bswap64(value) >> (64 - (8 * sizeof(T))));
  }

  Bytes bytes_;
  size_t position_ = 0;
  std::endian order_ = std::endian::native;
  bool ok_ = true;
};

// Appends to a buffer, in this machine's byte order.
class ByteWriter {
 public:
  explicit ByteWriter(ByteBuffer& buffer) : buffer_(buffer) {}

  size_t size() const { return buffer_.size(); }

  void u8(uint8_t value) { bytes(bytes_of(value)); }
  void u16(uint16_t value) { bytes(bytes_of(value)); }
  void u32(uint32_t value) { bytes(bytes_of(value)); }
  void u64(uint64_t value) { bytes(bytes_of(value)); }
  void i32(int32_t value) { bytes(bytes_of(value)); }
  void bytes(Bytes bytes);
  void zeros(size_t count);

  // The text and a NUL, padded with more to a multiple of `alignment`.
  void c_string(std::string_view text, size_t alignment = 1);

  // Overwrites a field that was written earlier.
  template <typename T>
  void patch(size_t position, T value) {
    std::memcpy(buffer_.data() + position, &value, sizeof value);
  }

 private:
  ByteBuffer& buffer_;
};

}  // namespace kvmprof::inline base
