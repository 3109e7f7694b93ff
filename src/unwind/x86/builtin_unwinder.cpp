#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/unwind/unwinder.h"

#include "x86/code/landmarks.h"
#include "x86/cursor.h"
#include "x86/libunwind/libunwind_unwinder.h"

namespace kvmprof::unwind {
namespace {

// As many as the largest stack copy can hold. Rules that read no memory could make any number.
constexpr size_t kMaxFrames = 16384;

bool is_signal(const FrameRule* rule) {
  return rule != nullptr && rule->kind == FrameRule::Kind::Signal;
}

// Such a step skips the caller of a function that keeps no frame pointer, as most with tables do.
bool may_trust_frame_pointer(const CodeRegion& region) {
  return region.cfi == nullptr || !region.cfi->program().has_holes;
}

X86Cursor::Stop step_blindly(X86Cursor& cursor, const CodeRegion& region, const CodeMap& code) {
  if (!may_trust_frame_pointer(region)) return StopReason::NoUnwindInfo;
  return cursor.step_by_frame_pointer([&](uint64_t at) { return code.find(at).has_value(); });
}

// Follows call frame information, and where there is none the code, or else frame pointers.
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

      const FrameRule* rule = rule_at(*region, address, cursor.place());
      // A handler returns to the start of a trampoline that made no call. Most descriptions allow
      // for that by starting a byte early, but not that of the 32-bit vdso.
      if (rule == nullptr) {
        const FrameRule* const next = rule_at(*region, cursor.ip(), FramePlace::Interrupted);
        if (is_signal(next)) rule = next;
      }
      if (rule != nullptr && rule->word_size != registers.abi().word_size) rule = nullptr;
      if (is_signal(rule)) addresses.back() = cursor.ip();
      if (const X86Cursor::Stop stop = step(cursor, rule, *region, code)) return *stop;
    }
    return StopReason::DepthLimit;
  }

 private:
  struct CachedRule {
    const CallFrameInfo* cfi = nullptr;
    FileOffset offset;
    FramePlace place = FramePlace::Interrupted;
    const FrameRule* rule = nullptr;
  };

  static constexpr int kCacheBits = 14;

  X86Cursor::Stop step(X86Cursor& cursor, const FrameRule* rule, const CodeRegion& region,
                       const CodeMap& code) {
    if (rule == nullptr && !may_trust_frame_pointer(region)) return step_along_chain(cursor, code);
    if (rule == nullptr) return step_blindly(cursor, region, code);
    if (!rule->is_from_code) return cursor.step_by_rule(*rule);

    X86Cursor by_frame_pointer = cursor;
    if (const X86Cursor::Stop stop = cursor.step_by_rule(*rule))
      return stop == StopReason::StackCut ? stop : StopReason::NoUnwindInfo;
    if (is_return_point(cursor.ip(), code)) return std::nullopt;
    // The host's JIT code cannot be read, and Go makes up the outermost return address.
    if (!step_blindly(by_frame_pointer, region, code) && by_frame_pointer.ip() == cursor.ip())
      return std::nullopt;
    return StopReason::NoUnwindInfo;
  }

  // By the frame pointer, where the stack itself shows that there is one. A bp that points at a
  // buffer may find an old return address there, but hardly the link to another.
  X86Cursor::Stop step_along_chain(X86Cursor& cursor, const CodeMap& code) {
    const auto is_code = [&](uint64_t at) { return code.find(at).has_value(); };
    const auto follows_link = [&](X86Cursor& from) {
      return !from.step_by_frame_pointer(is_code) && is_return_point(from.ip(), code);
    };
    if (!cursor.has_no_return_below_frame_pointer(is_code) || !follows_link(cursor))
      return StopReason::NoUnwindInfo;
    X86Cursor further = cursor;
    return follows_link(further) ? X86Cursor::Stop() : StopReason::NoUnwindInfo;
  }

  // Whether a call, or the kernel for a signal's handler, could have pushed `address`.
  bool is_return_point(uint64_t address, const CodeMap& code) {
    const std::optional<CodeRegion> region = code.find(address - 1);
    if (!region || region->cfi == nullptr) return false;
    const std::optional<PrecedingCall> call = call_ending_at(*region, address - 1);
    if (!call) return is_signal(rule_at(*region, address - 1, FramePlace::InCall));
    if (!call->distance) return true;
    const uint64_t callee = address + static_cast<uint64_t>(int64_t{*call->distance});
    return region->range.contains(callee) || code.find(callee);
  }

  std::optional<PrecedingCall> call_ending_at(const CodeRegion& region, uint64_t last_byte) {
    const FileOffset offset = region.offset_of(last_byte);
    const std::pair key(region.cfi, offset.value);
    if (const auto known = calls_.find(key); known != calls_.end()) return known->second;
    const ProgramSections& program = region.cfi->program();
    const std::optional<ElfAddress> address = program.address_of(offset);
    const auto call = address ? call_before(program, *address + 1) : std::nullopt;
    if (calls_.size() > cache_.size()) calls_.clear();
    if (call) calls_.emplace(key, *call);
    return call;
  }

  const FrameRule* rule_at(const CodeRegion& region, uint64_t address, FramePlace place) {
    if (region.cfi == nullptr) return nullptr;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const FileOffset offset = region.offset_of(address);
    const uint64_t key = offset.value ^ reinterpret_cast<uintptr_t>(region.cfi);
    CachedRule& slot = cache_[key * kGoldenRatio >> (64 - kCacheBits)];
    if (slot.cfi != region.cfi || slot.offset != offset || slot.place != place) {
      slot = {region.cfi, offset, place, region.cfi->rule_at(offset, place)};
    }
    return slot.rule;
  }

  // A direct-mapped cache, which spares most frames the lock and the look-up of the file's own.
  std::vector<CachedRule> cache_ = std::vector<CachedRule>(size_t{1} << kCacheBits);
  absl::flat_hash_map<std::pair<const CallFrameInfo*, uint64_t>, PrecedingCall> calls_;
};

}  // namespace

std::unique_ptr<Unwinder> make_unwinder(UnwinderKind kind) {
  if (kind == UnwinderKind::Libunwind) return make_libunwind_unwinder();
  return std::make_unique<BuiltinUnwinder>();
}

}  // namespace kvmprof::unwind
