#include "x86/inference/frame_state.h"

#include <cstdlib>

namespace kvmprof::unwind {

SymbolicValue SymbolicValue::plus(int64_t distance) const {
  constexpr int64_t kMaxFrameSize = int64_t{1} << 28;
  const int64_t sum = offset + distance;
  if (!is_address() || std::abs(sum) > kMaxFrameSize) return {};
  return {.base = base, .offset = static_cast<int32_t>(sum)};
}

SymbolicValue FrameState::load(SymbolicValue slot) const {
  if (!slot.is_address()) return {};
  if (slot == spill_slot) return spilled;
  if (slot.is_from_sp() && slot.offset < 0) return {};
  slot.is_loaded = true;
  return slot;
}

void FrameState::store_bp(SymbolicValue slot) {
  if (spill_slot.is_address() && spill_slot != slot) return;
  spill_slot = slot;
  spilled = bp;
}

void FrameState::move_sp(SymbolicValue to) {
  sp = to;
  if (sp.is_address() && (sp.base != spill_slot.base || sp.offset > spill_slot.offset))
    spill_slot = spilled = {};
}

void FrameState::apply(const StackEffect& effect) {
  using enum StackEffect::Kind;
  switch (effect.kind) {
    case AddToSp:
      move_sp(sp.plus(effect.operand));
      break;
    case PushBp:
      move_sp(sp.plus(-8));
      store_bp(sp);
      break;
    case Leave:
      move_sp(bp.plus(0));
      [[fallthrough]];
    case PopBp:
      bp = load(sp);
      move_sp(sp.plus(8));
      break;
    case SpFromBp:
      move_sp(bp.plus(effect.operand));
      break;
    case BpFromSp:
      bp = sp.plus(effect.operand);
      break;
    case StoreBp:
      store_bp(sp.plus(effect.operand));
      break;
    case LoadBp:
      bp = load(sp.plus(effect.operand));
      break;
    case LoseSp:
      sp = {};
      break;
    case LoseBp:
      bp = {};
      break;
    default:
      break;
  }
}

}  // namespace kvmprof::unwind
