#include "kvmprof/base/text_buffer.h"

#include <vector>

#include <gtest/gtest.h>

namespace kvmprof::inline base {
namespace {

std::vector<uint64_t> numbers_of_all_lengths() {
  std::vector<uint64_t> numbers = {UINT64_MAX, 0x0123456789abcdef, 0xfedcba9876543210};
  for (uint64_t number = 0; number < 10'000; ++number) numbers.push_back(number * 10'001);
  for (const uint64_t base : {10U, 16U}) {
    for (uint64_t power = base; power <= UINT64_MAX / base; power *= base)
      numbers.insert(numbers.end(), {power - 1, power, (power * base) - 1, power * base});
  }
  return numbers;
}

TEST(TextBuffer, WritesNumbersAsFmtDoes) {
  for (const uint64_t number : numbers_of_all_lengths()) {
    for (const size_t width : {1U, 7U, 9U, 17U, 40U}) {
      TextBuffer text;
      text.decimal(number, width);
      text.decimal(number, width, '0');
      text.hex(number, width);
      text.hex(number, width, '0');
      ASSERT_EQ(text.text(), fmt::format("{0:{1}}{0:0{1}}{0:{1}x}{0:0{1}x}", number, width));
    }
  }
}

}  // namespace
}  // namespace kvmprof::inline base
