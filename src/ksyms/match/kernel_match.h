// Judges whether a file's symbols are those of a kernel that ran, and places them. No I/O here.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "kvmprof/ksyms/find/kernel_finder.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// How sampled addresses lie with respect to a kernel's text. User addresses count for neither side,
// and nor do strays: samples of another kernel, such as the host's, that were flagged as this
// one's.
struct SampleEvidence {
  uint64_t inside = 0;
  uint64_t outside = 0;
  bool contradicts = false;

  bool confirms() const { return inside > 0 && !contradicts; }
};

// `extent` is the text, and the init text too where that is known.
SampleEvidence weigh_samples(std::span<const uint64_t> sampled, AddressRange extent,
                             AddressRange host_text = {});

// The text as recorded. Empty when there is none, or when an old perf gave it no real end.
AddressRange recorded_text(const KernelFacts& facts);

struct KernelMatch {
  std::string refusal;     // why the symbols do not fit; empty when they do
  uint64_t shift = 0;      // from the file's addresses to those of the recording
  bool confirmed = false;  // by build id
  bool supported = false;  // by the recorded address or by samples, rather than merely not refuted

  bool fits() const { return refusal.empty(); }
};

KernelMatch match_kernel(const KernelSymbols& symbols, const KernelFacts& facts,
                         std::span<const uint64_t> sampled, AddressRange host_text = {});

constexpr AddressRange shifted(AddressRange range, uint64_t shift) {
  return range_of(range.start + shift, range.size());
}

// Puts symbols that fit where the recording says that the kernel and each module lay.
PlacedKernel place_kernel(const KernelSymbols& symbols, uint64_t shift, const KernelFacts& facts);

// The recorded ranges alone.
PlacedKernel place_without_symbols(const KernelFacts& facts);

}  // namespace kvmprof::ksyms
