#include "kvmprof/unwind/x86/registers.h"

#include <linux/perf_event.h>

namespace kvmprof::unwind {
namespace {

constexpr uint8_t kNone = UINT8_MAX;

// The kernel's order is ax, bx, cx, dx, si, di, bp, sp, ip, flags, six segments, and r8 to r15.
constexpr auto kNumbers64 =
    std::to_array<uint8_t>({0,     3,     2,     1,     4, 5, 6,  7,  16, kNone, kNone, kNone,
                            kNone, kNone, kNone, kNone, 8, 9, 10, 11, 12, 13,    14,    15});
constexpr auto kNumbers32 = std::to_array<uint8_t>({0, 3, 1, 2, 6, 7, 5, 4, 8});

}  // namespace

std::optional<X86Registers> X86Registers::from_sample(uint64_t perf_abi, uint64_t perf_mask,
                                                      ByteReader values) {
  const bool narrow = perf_abi == PERF_SAMPLE_REGS_ABI_32;
  X86Registers registers(narrow ? kAbi32 : kAbi64);
  for (const uint8_t number : narrow ? std::span<const uint8_t>(kNumbers32) : kNumbers64) {
    if ((perf_mask & 1) != 0) {
      const uint64_t value = values.u64();
      if (number != kNone) registers.set(number, value);
    }
    perf_mask >>= 1;
  }
  const Abi& abi = registers.abi();
  if (!values.ok() || !registers.get(abi.ip) || !registers.get(abi.sp)) return std::nullopt;
  return registers;
}

uint64_t X86Registers::to_sample(uint64_t perf_mask, ByteBuffer& values) const {
  const bool narrow = abi_.word_size == 4;
  const auto numbers = narrow ? std::span<const uint8_t>(kNumbers32) : kNumbers64;
  for (size_t bit = 0; perf_mask != 0; ++bit, perf_mask >>= 1) {
    if ((perf_mask & 1) == 0) continue;
    ByteWriter(values).u64(get(bit < numbers.size() ? numbers[bit] : kNone).value_or(0));
  }
  return narrow ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
}

}  // namespace kvmprof::unwind
