#include "kvmprof/unwind/x86/live_stack.h"

#include "x86/calls.h"
#include "x86/cursor.h"

namespace kvmprof::unwind {

StopReason walk_frame_pointers(X86Registers registers, LiveMemory& memory, size_t max_frames,
                               std::vector<uint64_t>& addresses) {
  const uint64_t interrupted = registers.ip();
  if (addresses.size() < max_frames && step_out_of_frameless(registers, memory)) {
    addresses.push_back(interrupted);
  }
  const auto is_code = [&](uint64_t address) { return memory.is_code(address); };
  for (X86Cursor cursor(registers, memory); addresses.size() < max_frames;) {
    addresses.push_back(cursor.ip());
    const X86Cursor::Stop stop = cursor.step_by_frame_pointer(is_code);
    // Most chains end in start-up code that has no frame pointer, and not in a zero.
    if (stop) return stop == StopReason::NoUnwindInfo ? StopReason::Complete : *stop;
  }
  return StopReason::DepthLimit;
}

StopReason scan_stack(const X86Registers& registers, uint64_t end, LiveMemory& memory,
                      size_t max_frames, std::vector<uint64_t>& addresses) {
  if (addresses.size() >= max_frames) return StopReason::DepthLimit;
  addresses.push_back(registers.ip());
  AddressRange stack{registers.sp(), end};
  if (scan_words(stack, registers.abi().word_size, memory, max_frames, addresses)) {
    return StopReason::Complete;
  }
  return addresses.size() >= max_frames ? StopReason::DepthLimit : StopReason::Unreadable;
}

}  // namespace kvmprof::unwind
