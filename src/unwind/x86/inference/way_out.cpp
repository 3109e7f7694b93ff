#include "x86/inference/way_out.h"

#include <deque>

namespace kvmprof::unwind {
namespace {

class WayOutSearch {
 public:
  explicit WayOutSearch(CodeView& code) : code_(code) {}

  WayOut run(uint64_t address, FramePlace place) && {
    constexpr uint64_t kMaxWayOutSteps = 32768;
    const uint64_t limit = code_.steps() + kMaxWayOutSteps;
    const PathPoint first{.address = address};
    if (place == FramePlace::InCall) {
      way_.points.push_back(first);
      constexpr uint64_t kDirectCallSize = 5;
      const uint64_t call = address + 1 - kDirectCallSize;
      const StackEffect effect = code_.effect_at(call);
      pass_call(first, address + 1,
                effect.kind == StackEffect::Kind::Call && effect.length == kDirectCallSize &&
                    code_.is_leaf(effect.target(call)));
    } else {
      open_.push_back(first);
    }
    while (!open_.empty() && !way_.caller && code_.steps() < limit) {
      const PathPoint point = open_.front();
      open_.pop_front();
      if (is_new(point)) follow(point);
    }
    if (sp_varies_ && way_.caller && way_.caller->cfa.is_from_sp()) return {};
    return std::move(way_);
  }

 private:
  bool is_new(const PathPoint& point) {
    const auto [found, added] = seen_.try_emplace(point.address, point.state.sp);
    if (added) way_.points.push_back(point);
    sp_varies_ |= point.doubts == 0 && found->second != point.state.sp;
    return added;
  }

  void pass_call(PathPoint point, uint64_t next, bool is_leaf) {
    point.address = next;
    if (is_leaf) {
      open_.push_front(point);
      return;
    }
    way_.has_calls = true;
    const SymbolicValue sp = point.state.sp;
    if (!point.aligned.is_address()) point.aligned = sp;
    if (sp.base == point.aligned.base && (sp.offset - point.aligned.offset) % 16 != 0) return;
    constexpr uint32_t kMaxDoubts = 128;
    if (++point.doubts <= kMaxDoubts && code_.behind_call(next)) open_.push_back(point);
  }

  void jump(PathPoint point, const StackEffect& effect) {
    point.address = effect.target(point.address);
    if (effect.operand > point.longest_jump && point.state.sp.offset <= 0 &&
        point.state.sp.is_from_sp()) {
      point.longest_jump = effect.operand;
      point.landing = point.address;
    }
    constexpr int32_t kLongestLoop = 4096;
    if (effect.kind == StackEffect::Kind::Branch && effect.operand < -kLongestLoop) {
      ++point.doubts;
      open_.push_back(point);
    } else {
      open_.push_front(point);
    }
  }

  void follow(const PathPoint& point) {
    using enum StackEffect::Kind;
    const StackEffect effect = code_.effect_at(point.address);
    PathPoint next = point;
    next.address += effect.length;
    switch (effect.kind) {
      case Stop:
        break;
      case IndirectJump:
        way_.points.back().is_indirect_jump = way_.has_indirect_jumps = true;
        break;
      case Return:
        if (const SymbolicValue cfa = point.state.sp.plus(8); point.allows_cfa(cfa))
          way_.caller = {cfa, point.state.bp};
        break;
      case Call:
      case IndirectCall:
        pass_call(point, next.address,
                  effect.kind == Call && code_.is_leaf(effect.target(point.address)));
        break;
      case Jump:
        jump(point, effect);
        break;
      case Branch:
        // A loop comes first, so that one which moves rsp is noticed.
        if (effect.operand >= 0) jump(point, effect);
        open_.push_front(next);
        if (effect.operand < 0) jump(point, effect);
        break;
      default:
        next.state.apply(effect);
        open_.push_front(next);
    }
  }

  CodeView& code_;
  WayOut way_;
  std::deque<PathPoint> open_;
  absl::flat_hash_map<uint64_t, SymbolicValue> seen_;
  bool sp_varies_ = false;
};

}  // namespace

bool PathPoint::allows_cfa(SymbolicValue cfa) const {
  if (!cfa.is_address() || cfa.offset < 8) return false;
  // A frame pointer has one place, and whatever else is in rbp says nothing of the frame.
  if (!cfa.is_from_sp()) return doubts == 0 || cfa.offset == 16;
  return !aligned.is_from_sp() || (cfa.offset - aligned.offset) % 16 == 0;
}

WayOut find_way_out(CodeView& code, uint64_t address, FramePlace place) {
  return WayOutSearch(code).run(address, place);
}

}  // namespace kvmprof::unwind
