#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::unwind {

// The general registers of x86-64 or i386, by their DWARF numbers, which differ between the two.
class X86Registers {
 public:
  static constexpr size_t kMaxCount = 17;

  // The numbers of the registers that matter most. That of `ip` is the highest.
  struct Abi {
    uint8_t word_size;
    uint8_t bp;
    uint8_t sp;
    uint8_t ip;
  };
  static constexpr Abi kAbi64{.word_size = 8, .bp = 6, .sp = 7, .ip = 16};
  static constexpr Abi kAbi32{.word_size = 4, .bp = 5, .sp = 4, .ip = 8};

  explicit X86Registers(const Abi& abi) : abi_(abi) {}

  // From a sample's PERF_SAMPLE_REGS_USER. Gives nothing without ip and sp.
  static std::optional<X86Registers> from_sample(uint64_t perf_abi, uint64_t perf_mask,
                                                 ByteReader values);
  // The other way round. What is not known is written as zero. Returns the ABI.
  uint64_t to_sample(uint64_t perf_mask, ByteBuffer& values) const;

  const Abi& abi() const { return abi_; }
  // Drops the bits that a word does not have.
  uint64_t wrap(uint64_t value) const { return abi_.word_size == 8 ? value : value & UINT32_MAX; }

  std::optional<uint64_t> get(uint64_t number) const {
    if (number >= kMaxCount || (known_ >> number & 1) == 0) return std::nullopt;
    return values_[number];
  }
  uint64_t ip() const { return values_[abi_.ip]; }
  uint64_t sp() const { return values_[abi_.sp]; }

  void set(size_t number, uint64_t value) {
    values_[number] = wrap(value);
    known_ |= 1U << number;
  }
  void forget(size_t number) { known_ &= ~(1U << number); }

 private:
  Abi abi_;
  uint32_t known_ = 0;
  std::array<uint64_t, kMaxCount> values_{};
};

}  // namespace kvmprof::unwind
