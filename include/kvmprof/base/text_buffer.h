#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include <fmt/core.h>

namespace kvmprof::inline base {

// Text under construction. The appenders for numbers are there because they run per sample.
class TextBuffer {
 public:
  std::string_view text() const { return {data_.get(), size_}; }
  size_t size() const { return size_; }
  void clear() { size_ = 0; }

  // In a module that is compiled as one unit, GCC would call these and extend() for each word
  // printed.
  [[gnu::always_inline]] void put(char c) { *extend(1) = c; }
  [[gnu::always_inline]] void put(std::string_view text) {
    if (!text.empty()) std::memcpy(extend(text.size()), text.data(), text.size());
  }
  void repeat(char c, size_t count) {
    if (count > 0) std::memset(extend(count), c, count);
  }

  // Each pads to at least `width` bytes; numbers are aligned right.
  void left(std::string_view text, size_t width);
  void right(std::string_view text, size_t width, char fill = ' ');
  void decimal(uint64_t value, size_t width = 0, char fill = ' ');
  void signed_decimal(int64_t value, size_t width = 0);
  void hex(uint64_t value, size_t width = 0, char fill = ' ');

  template <typename... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {  // NOLINT(*-std-forward)
    print_arguments(format, fmt::make_format_args(args...));
  }

 private:
  [[gnu::always_inline]] char* extend(size_t count) {
    if (count > capacity_ - size_) [[unlikely]] {
      grow(count);
    }
    size_ += count;
    return data_.get() + size_ - count;
  }
  void grow(size_t count);
  template <unsigned Base>
  void put_digits(uint64_t value, size_t width, char fill);
  void print_arguments(fmt::string_view format, fmt::format_args arguments);

  std::unique_ptr<char[]> data_;  // NOLINT(*-c-arrays): a vector would zero what it adds
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Text on its way to a descriptor, in few large writes.
class Output : public TextBuffer {
 public:
  explicit Output(int fd) : fd_(fd) {}

  int fd() const { return fd_; }
  void flush();
  // Printers call this between items, so that the buffer stays within the CPU's cache.
  void flush_if_full() {
    if (size() >= kFlushSize) flush();
  }

 private:
  static constexpr size_t kFlushSize = size_t{128} << 10;
  int fd_;
};

}  // namespace kvmprof::inline base
