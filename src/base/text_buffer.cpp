#include "kvmprof/base/text_buffer.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include <fmt/format.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::inline base {
namespace {

size_t hex_digits(uint64_t value) {
  return (static_cast<size_t>(std::bit_width(value | 1)) + 3) / 4;
}

size_t decimal_digits(uint64_t value) {
  size_t digits = 1;
  for (; value >= 10'000; value /= 10'000) digits += 4;
  return digits + (value >= 10 ? 1 : 0) + (value >= 100 ? 1 : 0) + (value >= 1000 ? 1 : 0);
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

// The fill has a fixed size, so that it takes no call.
template <unsigned Base>
void TextBuffer::put_digits(uint64_t value, size_t width, char fill) {
  constexpr size_t kRoom = 32;
  if (width > kRoom) repeat(fill, width - kRoom);
  const size_t digits = Base == 16 ? hex_digits(value) : decimal_digits(value);
  const size_t size = std::clamp(width, digits, kRoom);
  char* const field = extend(kRoom);
  size_ -= kRoom - size;
  std::memset(field, fill, kRoom);
  std::to_chars(field + size - digits, field + size, value, Base);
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
