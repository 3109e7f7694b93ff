#pragma once

#include <cstdint>

#include "kvmprof/base/bytes.h"

namespace kvmprof::unwind {

// What one instruction of x86-64 does to the flow of control, to rsp and to rbp.
struct StackEffect {
  enum class Kind : uint8_t {
    Stop,  // a trap, no instruction, or one that cannot be followed
    Plain,
    Nop,
    Endbr,
    SystemCall,
    // The operand of the next three is the distance from the instruction's end to its target.
    Call,
    Jump,
    Branch,
    IndirectCall,
    IndirectJump,  // through a jump table, or to another function
    Return,        // or a jump through the GOT, which leaves the stack as a return finds it
    AddToSp,
    PushBp,
    PopBp,
    Leave,
    SpFromBp,  // rsp = rbp + operand
    BpFromSp,  // rbp = rsp + operand
    StoreBp,   // at rsp + operand
    LoadBp,    // from there
    LoseSp,
    LoseBp,
  };

  Kind kind = Kind::Stop;
  uint8_t length = 0;
  bool reads_through_bp = false;
  int32_t operand = 0;

  bool is_call() const { return kind == Kind::Call || kind == Kind::IndirectCall; }
  bool ends_flow() const {
    return kind == Kind::Stop || kind == Kind::Jump || kind == Kind::IndirectJump ||
           kind == Kind::Return;
  }
  uint64_t target(uint64_t address) const {
    return address + length + static_cast<uint64_t>(int64_t{operand});
  }
};

constexpr size_t kMaxInstructionSize = 15;

// Of the instruction with which `code` starts.
StackEffect decode_stack_effect(Bytes code);

}  // namespace kvmprof::unwind
