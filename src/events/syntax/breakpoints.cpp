#include "syntax/breakpoints.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::events {
namespace {

// Zero when the next part of `text` is modifiers, none of which is r, w or x.
uint32_t take_access(std::string_view& text) {
  constexpr std::string_view kLetters = "rwx";
  static_assert(HW_BREAKPOINT_R == 1 && HW_BREAKPOINT_W == 2 && HW_BREAKPOINT_X == 4);
  if (text.find_first_of(kLetters) != 0) return 0;
  const std::string_view letters = take_until(text, ':');
  uint32_t access = 0;
  for (const char letter : letters) {
    const size_t bit = kLetters.find(letter);
    if (bit == std::string_view::npos || (access >> bit & 1) != 0)
      fail_usage("expected the access r, w, rw or x, not '{}'", printable(letters));
    access |= 1U << bit;
  }
  if (access > HW_BREAKPOINT_X) fail_usage("a breakpoint is on code (x) or on data (r, w)");
  return access;
}

}  // namespace

perfdata::Attr take_breakpoint(std::string_view& text) {
  std::string_view length_text = take_until(text, ':');
  const std::string_view address_text = take_until(length_text, '/');
  const std::optional<uint64_t> address = parse_number(address_text);
  if (!address) {
    fail_usage("a breakpoint needs an address, as in mem:0x404028/8:w, not '{}'",
               printable(address_text));
  }
  uint32_t access = take_access(text);
  if (access == 0) access = HW_BREAKPOINT_RW;
  // For code the kernel wants the size of a word, whatever the instruction's.
  const uint64_t usual_length = access == HW_BREAKPOINT_X ? sizeof(long) : 4;
  const uint64_t length =
      length_text.empty() ? usual_length : parse_number(length_text).value_or(0);
  if (!std::has_single_bit(length))
    fail_usage("a breakpoint's length is 1, 2, 4 or 8, not '{}'", printable(length_text));
  return {.type = PERF_TYPE_BREAKPOINT,
          .breakpoint_type = access,
          .config1 = *address,
          .config2 = length};
}

}  // namespace kvmprof::events
