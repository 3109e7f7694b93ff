#include <algorithm>

#include "kvmprof/unwind/unwinder.h"

#include "x86/cursor.h"
#include "x86/libunwind/libunwind_unwinder.h"

namespace kvmprof::unwind {
namespace {

// As many as the largest stack copy can hold. Rules that read no memory could make any number.
constexpr size_t kMaxFrames = 16384;

bool is_signal(const FrameRule* rule) {
  return rule != nullptr && rule->kind == FrameRule::Kind::Signal;
}

// Follows call frame information, and frame pointers where there is none.
class BuiltinUnwinder final : public Unwinder {
 public:
  StopReason unwind(const X86Registers& registers, Memory& memory, const CodeMap& code,
                    size_t max_frames, std::vector<uint64_t>& addresses) override {
    X86Cursor cursor(registers, memory);
    std::optional<CodeRegion> region;
    for (size_t left = std::min(max_frames, kMaxFrames); left > 0; --left) {
      const uint64_t address = cursor.address();
      addresses.push_back(address);
      if (!region || !region->range.contains(address)) region = code.find(address);
      if (!region) return StopReason::UnmappedCode;

      const FrameRule* rule = rule_at(*region, address);
      // A handler returns to the start of a trampoline that made no call. Most descriptions allow
      // for that by starting a byte early, but not that of the 32-bit vdso.
      if (rule == nullptr && is_signal(rule_at(*region, cursor.ip())))
        rule = rule_at(*region, cursor.ip());
      if (rule != nullptr && rule->word_size != registers.abi().word_size) rule = nullptr;
      if (is_signal(rule)) addresses.back() = cursor.ip();
      const auto is_code = [&](uint64_t at) { return code.find(at).has_value(); };
      const auto stop =
          rule != nullptr ? cursor.step_by_rule(*rule) : cursor.step_by_frame_pointer(is_code);
      if (stop) return *stop;
    }
    return StopReason::DepthLimit;
  }

 private:
  struct CachedRule {
    const CallFrameInfo* cfi = nullptr;
    FileOffset offset;
    const FrameRule* rule = nullptr;
  };

  static constexpr int kCacheBits = 14;

  const FrameRule* rule_at(const CodeRegion& region, uint64_t address) {
    if (region.cfi == nullptr) return nullptr;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const FileOffset offset = region.offset_of(address);
    const uint64_t key = offset.value ^ reinterpret_cast<uintptr_t>(region.cfi);
    CachedRule& slot = cache_[key * kGoldenRatio >> (64 - kCacheBits)];
    if (slot.cfi != region.cfi || slot.offset != offset) {
      slot = {region.cfi, offset, region.cfi->rule_at(offset)};
    }
    return slot.rule;
  }

  // A direct-mapped cache, which spares most frames the lock and the look-up of the file's own.
  std::vector<CachedRule> cache_ = std::vector<CachedRule>(size_t{1} << kCacheBits);
};

}  // namespace

std::unique_ptr<Unwinder> make_unwinder(UnwinderKind kind) {
  if (kind == UnwinderKind::Libunwind) return make_libunwind_unwinder();
  return std::make_unique<BuiltinUnwinder>();
}

}  // namespace kvmprof::unwind
