#include "kvmprof/base/text_buffer.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/file.h"

namespace kvmprof {

void TextBuffer::left(std::string_view text, size_t width) {
  put(text);
  repeat(' ', width - std::min(width, text.size()));
}

void TextBuffer::right(std::string_view text, size_t width, char fill) {
  repeat(fill, width - std::min(width, text.size()));
  put(text);
}

// Writes from the back of a field that is all fill. That takes copies of a fixed size only, which
// need no call.
template <unsigned kBase>
void TextBuffer::put_digits(uint64_t value, size_t width, char fill) {
  constexpr size_t kField = 32;
  if (width > kField) repeat(fill, width - kField);
  std::array<char, 2 * kField> field{};
  std::memset(field.data(), fill, kField);
  size_t start = kField;
  do {
    field[--start] = "0123456789abcdef"[value % kBase];
    value /= kBase;
  } while (value != 0);
  const size_t unused = std::min(start, kField - std::min(width, kField));
  std::memcpy(extend(kField), &field[unused], kField);
  size_ -= unused;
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

}  // namespace kvmprof
