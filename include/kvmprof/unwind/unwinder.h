#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/unwind/cfi/call_frame_info.h"
#include "kvmprof/unwind/stack_memory.h"
#include "kvmprof/unwind/stop_reason.h"
#include "kvmprof/unwind/x86/registers.h"

namespace kvmprof::unwind {

// One mapping of code.
struct CodeRegion {
  AddressRange range;
  FileOffset first_offset;             // of range.start
  const CallFrameInfo* cfi = nullptr;  // none for JIT code, or when the file was not found

  FileOffset offset_of(uint64_t address) const { return first_offset + (address - range.start); }
};

class CodeMap {
 public:
  virtual ~CodeMap() = default;
  virtual std::optional<CodeRegion> find(uint64_t address) const = 0;
};

// Walks a stack. Each thread needs its own, and no CallFrameInfo that it has met may end before it.
class Unwinder {
 public:
  virtual ~Unwinder() = default;

  // Appends at most `max_frames` addresses, innermost first. That of a caller is its return address
  // minus one, which lies in the call; the first, a signal's trampoline and what the signal
  // interrupted are exact.
  virtual StopReason unwind(const X86Registers& registers, Memory& memory, const CodeMap& code,
                            size_t max_frames, std::vector<uint64_t>& addresses) = 0;
};

enum class UnwinderKind : uint8_t { Builtin, Libunwind };

std::unique_ptr<Unwinder> make_unwinder(UnwinderKind kind);

}  // namespace kvmprof::unwind
