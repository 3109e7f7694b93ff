#include "x86/inference/function_walk.h"

#include <algorithm>
#include <deque>
#include <vector>

#include <absl/container/flat_hash_set.h>

namespace kvmprof::unwind {
namespace {

// A path breaks the ABI either because the start is false, or because it went on behind a call that
// never returns. So the last call on such a path is blamed, and the walk is made again without it.
class FunctionWalker {
 public:
  FunctionWalker(CodeView& code, uint64_t start, ColdParts cold_parts)
      : code_(code), start_(start), lowest_(cold_parts == ColdParts::Enter ? 0 : start) {}

  FunctionWalk run() && {
    constexpr uint64_t kMaxWalkSteps = 1 << 18;
    const uint64_t first_step = code_.steps();
    size_t blamed = 0;
    do {
      blamed = dead_ends_.size();
      walk_ = {};
      table_jump_ = 0;
      padded_.clear();
      jump_targets_.clear();
      open_ = {{.address = start_}};
      while (!open_.empty() && !is_false_) {
        const Arrival arrival = open_.front();
        open_.pop_front();
        if (is_new(arrival)) follow(arrival.address, arrival.visit);
        is_false_ |= code_.steps() - first_step > kMaxWalkSteps;
      }
      blame_padded_calls();
    } while (!is_false_ && blamed != dead_ends_.size());
    if (is_false_ || !(walk_.returns || walk_.calls || walk_.at_jump_table)) walk_ = {};
    for (const auto& [address, visit] : walk_.visits) {
      if (walk_.at_jump_table && is_same_frame(*walk_.at_jump_table, visit.state))
        walk_.last_in_table_frame = std::max(walk_.last_in_table_frame, address);
    }
    if (walk_.at_jump_table && walk_.at_jump_table->sp.is_from_sp())
      walk_.body_sp = std::max(walk_.body_sp, walk_.at_jump_table->sp.offset);
    return std::move(walk_);
  }

 private:
  using Visit = FunctionWalk::Visit;

  struct Arrival {
    uint64_t address = 0;
    Visit visit;
    bool is_from_call = false;
  };

  struct PaddedCall {
    uint64_t next = 0;
    std::optional<uint64_t> callee;
  };

  // Within a function, padding aligns the target of a jump. Any other ends it, so the call before
  // never returns, and neither do the others to that callee. The jumps that close a loop around a
  // switch lie in its cases, and so are not seen.
  void blame_padded_calls() {
    for (const auto& [next, callee] : padded_) {
      if (jump_targets_.contains(next) || next <= table_jump_) continue;
      dead_ends_.insert(next);
      if (callee) final_callees_.insert(*callee);
    }
  }

  void blame(const Visit& visit) {
    is_false_ |= visit.resumed_at == 0;
    dead_ends_.insert(visit.resumed_at);
  }

  bool is_new(const Arrival& arrival) {
    if (arrival.address < lowest_) return false;
    const auto [found, added] = walk_.visits.try_emplace(arrival.address, arrival.visit);
    if (added) return true;
    Visit& earlier = found->second;
    if (arrival.is_from_call || is_same_frame(earlier.state, arrival.visit.state)) return false;
    // A path that has passed no call cannot have strayed.
    const bool has_earlier_strayed =
        earlier.resumed_at == arrival.address || arrival.visit.resumed_at == 0;
    blame(has_earlier_strayed ? earlier : arrival.visit);
    return false;
  }

  void pass_call(uint64_t address, const StackEffect& effect, const Visit& visit) {
    const uint64_t end = address + effect.length;
    const SymbolicValue sp = visit.state.sp;
    const bool is_aligned = sp.is_from_sp() && sp.offset % 16 == -8;
    if (!is_aligned && effect.kind == StackEffect::Kind::Call &&
        code_.is_leaf(effect.target(address))) {
      open_.push_front({end, visit});
    } else if (is_aligned || visit.state.has_frame_pointer()) {
      walk_.calls = true;
      if (is_aligned) walk_.body_sp = std::max(walk_.body_sp, sp.offset);
      resume_behind(address, effect, visit.state);
    } else {
      if (sp.is_from_sp()) blame(visit);
      return;
    }
    walk_.visits.try_emplace(end - 1, visit);
  }

  void resume_behind(uint64_t address, const StackEffect& call, const FrameState& state) {
    const uint64_t end = address + call.length;
    const std::optional<uint64_t> callee =
        call.kind == StackEffect::Kind::Call ? std::optional(call.target(address)) : std::nullopt;
    const std::optional<uint64_t> next = code_.behind_call(end);
    if (!next || dead_ends_.contains(*next) || (callee && final_callees_.contains(*callee))) return;
    // Without optimisation, gcc leaves a nop for a statement that has no code.
    const bool is_statement = *next == end + 1 && *next % 16 != 0 && state.has_frame_pointer();
    if (*next != end && !is_statement) padded_.push_back({*next, callee});
    open_.push_back({*next, {state, *next}, true});
  }

  void jump(uint64_t address, const StackEffect& effect, const Visit& visit) {
    jump_targets_.insert(effect.target(address));
    // Without a frame, a long jump is most likely a tail call, and so a waste of time.
    constexpr int32_t kLongJump = 4096;
    if (visit.state.sp == kFirstSp && effect.kind == StackEffect::Kind::Jump &&
        effect.operand > kLongJump) {
      return;
    }
    open_.push_front({effect.target(address), visit});
  }

  void follow(uint64_t address, Visit visit) {
    using enum StackEffect::Kind;
    const StackEffect effect = code_.effect_at(address);
    FrameState& state = visit.state;
    switch (effect.kind) {
      case Stop:
        break;
      case IndirectJump:
        walk_.jumps_without_frame |= state.sp == kFirstSp && visit.resumed_at == 0;
        if (!walk_.at_jump_table && state.sp != kFirstSp) {
          walk_.at_jump_table = state;
          table_jump_ = address;
        }
        break;
      case Return:
        if (state.sp == kFirstSp && state.bp == kFirstBp) {
          walk_.returns = true;
        } else if (state.sp.is_address()) {
          blame(visit);
        }
        break;
      case Call:
      case IndirectCall:
        pass_call(address, effect, visit);
        break;
      case Jump:
      case Branch:
        jump(address, effect, visit);
        if (effect.kind == Branch) open_.push_front({address + effect.length, visit});
        break;
      default:
        // The caller's rbp means nothing to a function.
        const bool uses_callers_bp = effect.reads_through_bp && state.spilled != kFirstBp;
        state.apply(effect);
        if (!uses_callers_bp && keeps_to_abi(state)) {
          open_.push_front({address + effect.length, visit});
        } else {
          is_false_ |= !may_have_strayed(address, visit);
          blame(visit);
        }
    }
  }

  // Whether the last call explains that a path breaks the ABI, though the start is true.
  bool may_have_strayed(uint64_t address, const Visit& visit) const {
    // Among cold parts, or with a frame pointer, a call may lead into a frame of another size.
    if (lowest_ == 0 || visit.state.has_frame_pointer()) return true;
    // The next function, or a program's entry code.
    if (address == visit.resumed_at && address % 16 == 0) return true;
    // It has left its arguments on the stack.
    const auto resumed = walk_.visits.find(visit.resumed_at);
    return resumed != walk_.visits.end() && resumed->second.state.sp.offset < walk_.body_sp;
  }

  // A function leaves its caller's frame alone, and saves rbp before it changes it.
  static bool keeps_to_abi(const FrameState& state) {
    if (state.sp.is_address() && (!state.sp.is_from_sp() || state.sp.offset > 0)) return false;
    return state.bp == kFirstBp || state.spilled == kFirstBp;
  }

  CodeView& code_;
  uint64_t start_;
  uint64_t lowest_;
  FunctionWalk walk_;
  std::deque<Arrival> open_;
  absl::flat_hash_set<uint64_t> dead_ends_;
  absl::flat_hash_set<uint64_t> final_callees_;
  absl::flat_hash_set<uint64_t> jump_targets_;
  std::vector<PaddedCall> padded_;
  uint64_t table_jump_ = 0;
  bool is_false_ = false;
};

}  // namespace

bool is_same_frame(const FrameState& one, const FrameState& other) {
  if (one.has_frame_pointer() && other.has_frame_pointer()) return true;
  return one.sp == other.sp;
}

FunctionWalk walk_function(CodeView& code, uint64_t start, ColdParts cold_parts) {
  return FunctionWalker(code, start, cold_parts).run();
}

}  // namespace kvmprof::unwind
