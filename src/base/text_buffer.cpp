#include "kvmprof/base/text_buffer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include <fmt/format.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {
namespace {

static_assert(std::endian::native == std::endian::little, "a word's low byte is stored first");

constexpr uint64_t kInEachByte = 0x0101010101010101;
constexpr size_t kGroupDigits = 8;
constexpr size_t kUsualWidth = 16;
constexpr size_t kRoomForNumber = kUsualWidth + kGroupDigits;
template <unsigned Base>
constexpr uint64_t kGroupLimit = Base == 16 ? uint64_t{1} << 32 : 100'000'000;

// The eight digits of a value below kGroupLimit, one in each byte and the first in the lowest. Each
// step halves all groups of digits at once; the multiplications divide by 100 and by 10.
template <unsigned Base>
[[gnu::always_inline]] inline uint64_t spread_digits(uint64_t value) {
  if constexpr (Base == 16) {
    value = (value >> 16) | ((value & 0xffff) << 32);
    value = ((value >> 8) | (value << 16)) & 0x00ff00ff00ff00ff;
    return ((value >> 4) | (value << 8)) & (kInEachByte * 0xf);
  } else {
    value = (value / 10'000) | ((value % 10'000) << 32);
    const uint64_t hundreds = ((value * 10'486) >> 20) & 0x0000007f0000007f;
    value = hundreds | ((value - (100 * hundreds)) << 16);
    const uint64_t tens = ((value * 103) >> 10) & 0x000f000f000f000f;
    return tens | ((value - (10 * tens)) << 8);
  }
}

// The last digit is none of them.
size_t leading_zeros(uint64_t digits) {
  return static_cast<size_t>(std::countr_zero(digits | (uint64_t{1} << 56))) / 8;
}

uint64_t as_characters(uint64_t digits) {
  const uint64_t letters = ((digits + (kInEachByte * 6)) >> 4) & kInEachByte;
  return digits + (kInEachByte * '0') + (letters * ('a' - '0' - 10));
}

// For a number that is long or wide, or finds no room.
template <unsigned Base>
[[gnu::noinline]] void put_in_parts(uint64_t value, size_t width, char fill, TextBuffer& out) {
  const uint64_t digits = spread_digits<Base>(value % kGroupLimit<Base>);
  const uint64_t text = as_characters(digits);
  const std::string_view group = as_text(bytes_of(text));
  if (value < kGroupLimit<Base>) return out.right(group.substr(leading_zeros(digits)), width, fill);
  const uint64_t front = value / kGroupLimit<Base>;
  width -= std::min(width, kGroupDigits);
  Base == 16 ? out.hex(front, width, fill) : out.decimal(front, width, fill);
  out.put(group);
}

}  // namespace

void TextBuffer::left(std::string_view text, size_t width) {
  put(text);
  repeat(' ', width - std::min(width, text.size()));
}

void TextBuffer::right(std::string_view text, size_t width, char fill) {
  repeat(fill, width - std::min(width, text.size()));
  put(text);
}

// With std::to_chars, numbers took a fifth of `script`'s time. The usual case calls nothing, which
// is also why its fill has a fixed size.
template <unsigned Base>
void TextBuffer::put_digits(uint64_t value, size_t width, char fill) {
  if (value >= kGroupLimit<Base> || width > kUsualWidth || capacity_ - size_ < kRoomForNumber)
    return put_in_parts<Base>(value, width, fill, *this);
  const uint64_t digits = spread_digits<Base>(value);
  const size_t zeros = leading_zeros(digits);
  const size_t size = std::max(width, kGroupDigits - zeros);
  char* const field = data_.get() + std::exchange(size_, size_ + size);
  std::memset(field, fill, kUsualWidth);
  const uint64_t text = as_characters(digits) >> (8 * zeros);
  std::memcpy(field + size - (kGroupDigits - zeros), &text, kGroupDigits);
}

void TextBuffer::decimal(uint64_t value, size_t width, char fill) {
  put_digits<10>(value, width, fill);
}

void TextBuffer::signed_decimal(int64_t value, size_t width) {
  value < 0 ? print("{:{}}", value, width) : decimal(static_cast<uint64_t>(value), width);
}

void TextBuffer::hex(uint64_t value, size_t width, char fill) {
  put_digits<16>(value, width, fill);
}

void TextBuffer::grow(size_t count) {
  capacity_ = std::max({size_ + count, 2 * capacity_, size_t{256}});
  auto larger = std::make_unique_for_overwrite<char[]>(capacity_);  // NOLINT(*-c-arrays)
  std::copy_n(data_.get(), size_, larger.get());
  data_ = std::move(larger);
}

void TextBuffer::print_arguments(fmt::string_view format, fmt::format_args arguments) {
  fmt::memory_buffer formatted;
  fmt::vformat_to(fmt::appender(formatted), format, arguments);
  put({formatted.data(), formatted.size()});
}

void Output::flush() {
  const bool written = write_fully(fd_, as_bytes(text()));
  clear();
  if (!written) fail_errno("cannot write the output");
}

}  // namespace kvmprof::inline base
