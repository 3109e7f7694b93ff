// The two registers that say where a program is, among those of a sample.
#pragma once

#include <asm/perf_regs.h>

#include <bit>

#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::record {

// Zero for a sample without a program's registers.
inline uint64_t sampled_user_ip(const perfdata::Sample& sample, const perfdata::Attr& attr) {
  const uint64_t before = attr.sample_regs_user & ((uint64_t{1} << PERF_REG_X86_IP) - 1);
  return sample.user_registers.at(8 * static_cast<size_t>(std::popcount(before))).u64();
}

// The other registers are zero, at which an unwind that needs one stops.
inline ByteBuffer encode_user_registers(uint64_t sp, uint64_t ip, const perfdata::Attr& attr) {
  ByteBuffer registers;
  for (uint64_t mask = attr.sample_regs_user; mask != 0; mask &= mask - 1) {
    const int number = std::countr_zero(mask);
    ByteWriter(registers).u64(number == PERF_REG_X86_SP ? sp : number == PERF_REG_X86_IP ? ip : 0);
  }
  return registers;
}

}  // namespace kvmprof::record
