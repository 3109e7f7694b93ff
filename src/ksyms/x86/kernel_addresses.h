// Where an x86-64 kernel lies, and what it executes.
#pragma once

#include <cstdint>

#include "kvmprof/base/address.h"

namespace kvmprof::ksyms::x86 {

// KASLR puts the image anywhere in here, and modules above it.
constexpr AddressRange kKernelImageArea{0xffffffff80000000, 0xffffffffc0000000};

// A kernel that was built without KASLR lies at its link address, and its modules begin lower.
constexpr uint64_t kKernelLinkAddress = 0xffffffff81000000;
constexpr uint64_t kModulesWithoutKaslr = 0xffffffffa0000000;

// From 6.2, 16 bytes of padding called "__pfx_NAME" precede each function. Call depth tracking
// patches one instruction of 9 or 10 bytes into their end, and a call that never returns leaves
// their start on the stack. No other address in them is ever sampled.
constexpr bool may_be_sampled_in_padding(uint64_t bytes_to_function) {
  return bytes_to_function == 9 || bytes_to_function == 10 || bytes_to_function >= 16;
}

}  // namespace kvmprof::ksyms::x86
