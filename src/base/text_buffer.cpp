#include "kvmprof/base/text_buffer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/format.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/file.h"

namespace kvmprof {
namespace {

template <typename T>
void put_integer(TextBuffer& out, T value, int base, size_t width, char fill) {
  std::array<char, 24> digits{};
  char* const end = std::to_chars(digits.begin(), digits.end(), value, base).ptr;
  out.right({digits.begin(), end}, width, fill);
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

void TextBuffer::decimal(uint64_t value, size_t width, char fill) {
  put_integer(*this, value, 10, width, fill);
}

void TextBuffer::signed_decimal(int64_t value, size_t width) {
  put_integer(*this, value, 10, width, ' ');
}

void TextBuffer::hex(uint64_t value, size_t width, char fill) {
  put_integer(*this, value, 16, width, fill);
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
