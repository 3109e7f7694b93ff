#pragma once

#include <vector>

#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::unwind {

// Follows call frame information, and frame pointers where there is none.
class BuiltinUnwinder final : public Unwinder {
 public:
  StopReason unwind(const X86Registers& registers, Memory& memory, const CodeMap& code,
                    size_t max_frames, std::vector<uint64_t>& addresses) override;

 private:
  struct CachedRule {
    const CallFrameInfo* cfi = nullptr;
    FileOffset offset;
    const FrameRule* rule = nullptr;
  };

  static constexpr int kCacheBits = 14;

  const FrameRule* rule_at(const CodeRegion& region, uint64_t address);

  // Direct-mapped. It spares most frames the lock and the look-up of the file's own cache.
  std::vector<CachedRule> cache_ = std::vector<CachedRule>(size_t{1} << kCacheBits);
};

}  // namespace kvmprof::unwind
