#pragma once

#include <cstdint>

#include "x86/code/stack_effect.h"

namespace kvmprof::unwind {

// A value in terms of what rsp and rbp were where a walk over the code began.
struct SymbolicValue {
  enum class Base : uint8_t { Unknown, Sp, Bp };

  Base base = Base::Unknown;
  bool is_loaded = false;  // what was stored at that address then
  int32_t offset = 0;

  bool is_address() const { return base != Base::Unknown && !is_loaded; }
  bool is_from_sp() const { return base == Base::Sp && !is_loaded; }
  SymbolicValue plus(int64_t distance) const;
  bool operator==(const SymbolicValue&) const = default;
};

constexpr SymbolicValue kFirstSp{.base = SymbolicValue::Base::Sp};
constexpr SymbolicValue kFirstBp{.base = SymbolicValue::Base::Bp};

// What the instructions of one path have done to rsp and rbp.
struct FrameState {
  SymbolicValue sp = kFirstSp;
  SymbolicValue bp = kFirstBp;
  // Where the path first stored rbp, for as long as that is part of the stack, and what it stored.
  SymbolicValue spill_slot;
  SymbolicValue spilled;

  void apply(const StackEffect& effect);
  SymbolicValue load(SymbolicValue slot) const;

  // For a walk from a function's start: rbp points to the caller's, just below the return address.
  bool has_frame_pointer() const {
    return bp == kFirstSp.plus(-8) && spill_slot == bp && spilled == kFirstBp;
  }

 private:
  void store_bp(SymbolicValue slot);
  void move_sp(SymbolicValue to);
};

}  // namespace kvmprof::unwind
