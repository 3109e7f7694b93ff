// What a few bytes of code say of a stack.
#pragma once

#include "kvmprof/unwind/x86/live_stack.h"

namespace kvmprof::unwind {

// Whether a call could have pushed `address`.
bool is_return_address(LiveMemory& memory, uint64_t address);

// A function that was interrupted before it set up its frame, or at its return, would hide its
// caller from the frame pointers. Moves `registers` to that caller, if the code shows such a place.
bool step_out_of_frameless(X86Registers& registers, LiveMemory& memory);

// Compilers and assembly code give no frame to a function that calls nothing and needs no stack.
// Moves `registers` to the caller, if their function has set none up so far.
bool step_out_of_leaf(X86Registers& registers, LinuxMemory& memory);

// No unwind table describes a retpoline. Moves `registers` to the caller, if they are in such a
// short piece of code and the stack shows the very call that led there.
bool step_out_of_thunk(X86Registers& registers, LiveMemory& memory);

// Appends the return addresses among the words of `stack`. False when one cannot be read, or
// `addresses` has `max_frames`; `stack.start` is then where it stopped.
bool scan_words(AddressRange& stack, size_t word_size, LiveMemory& memory, size_t max_frames,
                std::vector<uint64_t>& addresses);

}  // namespace kvmprof::unwind
