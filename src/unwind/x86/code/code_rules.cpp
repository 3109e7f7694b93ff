#include "x86/code/code_rules.h"

#include <algorithm>
#include <array>

#include "kvmprof/unwind/x86/registers.h"

namespace kvmprof::unwind {
namespace {

constexpr X86Registers::Abi kCodeAbi = X86Registers::kAbi64;

// Past so many functions that do not lead to an address, no earlier one will.
constexpr int kMaxOtherFunctions = 2;
constexpr int kMaxStarts = 64;

uint64_t lowest_start_for(uint64_t address) {
  constexpr uint64_t kMaxFunctionSize = 128 << 10;
  return std::max(address, kMaxFunctionSize + 1) - kMaxFunctionSize;
}

// The stack holds a ucontext_t, whose registers start at its sixth word.
FrameRule signal_frame_rule() {
  constexpr auto kOrder =
      std::to_array<uint8_t>({8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16});
  FrameRule rule{.kind = FrameRule::Kind::Signal, .word_size = 8, .cfa_register = kCodeAbi.sp};
  for (int32_t offset = 40; const uint8_t number : kOrder) {
    rule.saved.push_back({number, offset});
    offset += 8;
  }
  return rule;
}

FrameRule rule_for(const CallerPlace& caller) {
  FrameRule rule{.kind = FrameRule::Kind::Call,
                 .is_from_code = true,
                 .word_size = 8,
                 .cfa_register = caller.cfa.is_from_sp() ? kCodeAbi.sp : kCodeAbi.bp,
                 .cfa_offset = caller.cfa.offset};
  // No other register is followed, and hardly any rule needs one.
  rule.forgotten = static_cast<uint16_t>(~(1U << kCodeAbi.sp | 1U << kCodeAbi.bp));
  if (caller.bp.is_loaded && caller.bp.base == caller.cfa.base) {
    rule.saved.push_back({kCodeAbi.bp, caller.bp.offset - caller.cfa.offset});
  } else if (caller.bp != kFirstBp) {
    rule.forgotten |= 1U << kCodeAbi.bp;
  }
  rule.saved.push_back({kCodeAbi.ip, -8});
  return rule;
}

// `inside` is the state at the same point, as the walk from the function's start found it.
std::optional<CallerPlace> join_paths(const PathPoint& point, const FrameState& inside) {
  const FrameState& state = point.state;
  SymbolicValue cfa;
  if (inside.has_frame_pointer()) {
    cfa = state.bp.plus(16);
  } else if (inside.sp.is_from_sp()) {
    cfa = state.sp.plus(8 - inside.sp.offset);
  }
  if (!point.allows_cfa(cfa)) return std::nullopt;
  if (inside.spilled != kFirstBp) return CallerPlace{cfa, state.bp};
  return CallerPlace{cfa, state.load(cfa.plus(inside.spill_slot.offset - 8))};
}

// Whether the return at the end of `way` finds the frame as the start has left it.
bool fits_return(const WayOut& way, const PathPoint& point, const FrameState& inside,
                 const CallerPlace& caller) {
  const CallerPlace& at_return = *way.caller;
  if (at_return.cfa.base == caller.cfa.base)
    return at_return.cfa == caller.cfa && at_return.bp == caller.bp;
  // An epilogue need not use the frame pointer.
  return inside.has_frame_pointer() && inside.sp.is_from_sp() &&
         at_return.cfa == point.state.sp.plus(8 - inside.sp.offset) && at_return.bp.is_loaded &&
         at_return.bp.offset == at_return.cfa.offset - 16;
}

struct Meeting {
  const PathPoint* point = nullptr;
  FrameState inside;
  bool is_reached = false;   // the walk from the start got to the address itself
  bool is_straight = false;  // and passed no call
  bool is_enough = false;    // for a function that has no return to confirm it
};

// A walk from the start ends at a jump table, so for most of a switch the two meet further on.
// `pushed` is for the arguments of a call at the address.
std::optional<Meeting> find_meeting(const WayOut& way, const FunctionWalk& walk, int64_t pushed) {
  const std::optional<FrameState>& table = walk.at_jump_table;
  for (const PathPoint& point : way.points) {
    const auto visit = walk.visits.find(point.address);
    if (visit == walk.visits.end()) continue;
    const auto& [inside, resumed_at] = visit->second;
    const bool is_reached = &point == way.points.data();
    return Meeting{.point = &point,
                   .inside = inside,
                   .is_reached = is_reached,
                   .is_straight = is_reached && resumed_at == 0,
                   .is_enough = is_reached || (table && is_same_frame(*table, inside))};
  }
  if (!table) return std::nullopt;
  // An interpreter ends each case with a jump of its own. A tail call gives up the frame first.
  for (const PathPoint& point : way.points) {
    if (point.is_indirect_jump && point.aligned.is_address() &&
        point.state.sp == kFirstSp.plus(pushed))
      return Meeting{.point = &point, .inside = *table, .is_enough = true};
  }
  Meeting assumed{.point = way.points.data(), .inside = *table};
  assumed.inside.sp = table->sp.plus(-pushed);
  return assumed;
}

// Most of an interpreter's cases call nothing and lead nowhere but through the table again. They
// are known by lying amid code with the table's frame.
std::optional<CallerPlace> from_dispatch(const WayOut& way, const FunctionWalk& walk,
                                         const LeadIn& lead_in) {
  const uint64_t address = way.points.front().address;
  if (address > walk.last_in_table_frame || walk.jumps_without_frame || lead_in.has_popped ||
      walk.visits.contains(address) || !walk.at_jump_table) {
    return std::nullopt;
  }
  const auto jump = std::ranges::find_if(way.points, &PathPoint::is_indirect_jump);
  if (jump == way.points.end() || jump->doubts > 0 || jump->state.sp != kFirstSp ||
      lead_in.pushed != 0) {
    return std::nullopt;
  }
  return join_paths(*jump, *walk.at_jump_table);
}

// A call that never returns leaves its arguments on the stack, and the way out knows nothing of
// them.
bool counts_arguments(const Meeting& meeting, const FunctionWalk& walk, const CallerPlace& caller,
                      int64_t pushed) {
  if (meeting.is_reached || !caller.cfa.is_from_sp()) return true;
  const FrameState& body = walk.at_jump_table.value_or(meeting.inside);
  return caller.cfa.offset == 8 - body.sp.offset + pushed;
}

}  // namespace

std::optional<FrameRule> X86CodeRules::rule_at(ElfAddress address, FramePlace place) {
  if (is_signal_trampoline(code_.program(), address + (place == FramePlace::InCall ? 1 : 0)))
    return signal_frame_rule();

  // Real programs stay far below these, and hostile ones cannot take the most for every address.
  constexpr uint64_t kStepsOfAddress = 1 << 20;
  constexpr uint64_t kStepsOfProgram = 1 << 27;
  constexpr uint64_t kUsualSteps = 1 << 14;
  if (code_.steps() > kStepsOfProgram + (++questions_ * kUsualSteps)) return std::nullopt;
  if (code_.refresh()) {
    starts_.clear();
    walks_.clear();
  }
  step_limit_ = code_.steps() + kStepsOfAddress;
  const std::optional<CallerPlace> caller = find_caller(address.value, place);
  return caller ? std::optional(rule_for(*caller)) : std::nullopt;
}

std::optional<CallerPlace> X86CodeRules::find_caller(uint64_t address, FramePlace place) {
  const WayOut way = find_way_out(code_, address, place);
  if (way.is_certain()) return way.caller;
  if (way.points.empty()) return std::nullopt;
  return from_own_start(address, way);
}

std::optional<CallerPlace> X86CodeRules::from_own_start(uint64_t address, const WayOut& way) {
  const uint64_t lowest = lowest_start_for(address);
  const LeadIn lead_in = lead_in_to(code_, address);
  std::optional<CallerPlace> unconfirmed;
  bool is_nearest = true;
  int tries = 0;
  int others = 0;
  for (auto start = start_before(address, lowest);
       start && others < kMaxOtherFunctions && ++tries <= kMaxStarts;
       start = start_before(*start - 1, lowest)) {
    const FunctionWalk& walk = walk_from(*start, ColdParts::Skip);
    const StartSign sign = start_sign_at(code_, *start);
    const bool is_marked = is_nearest && sign == StartSign::Marked;
    const bool is_aligned = is_nearest && sign == StartSign::Aligned;
    // A function may set up its frame late, at what looks like a start of its own.
    const auto own = walk.visits.find(address);
    is_nearest &= !walk.calls || (own != walk.visits.end() && own->second.resumed_at == 0);
    others += walk.calls && (walk.returns || !way.caller) ? 1 : 0;
    if (const auto caller = is_marked ? from_dispatch(way, walk, lead_in) : std::nullopt)
      return caller;

    const std::optional<Meeting> meeting = find_meeting(way, walk, lead_in.pushed);
    const auto caller = meeting ? join_paths(*meeting->point, meeting->inside) : std::nullopt;
    if (!caller || !counts_arguments(*meeting, walk, *caller, lead_in.pushed)) continue;
    if (meeting->is_straight && (is_marked || is_aligned)) return caller;
    if (!meeting->is_straight && lies_among_cold_parts(*start, sign, way)) break;
    if (way.caller && fits_return(way, *meeting->point, meeting->inside, *caller)) return caller;
    if (way.caller && walk.returns) {
      if (is_marked && meeting->is_reached) return std::nullopt;
      break;
    }
    // The function never returns, and any way out has strayed into another. Only its calls and the
    // look of its start can vouch for it.
    const bool is_plausible =
        (is_marked || (is_aligned && caller->bp.is_loaded)) && !is_failure_stub(code_, *start);
    const bool has_usual_depth = !caller->cfa.is_from_sp() ||
                                 caller->cfa.offset == 8 - int64_t{walk.body_sp} + lead_in.pushed;
    if (is_plausible && has_usual_depth && way.has_calls &&
        (way.caller ? meeting->is_reached : meeting->is_enough)) {
      unconfirmed = caller;
    }
  }
  return unconfirmed ? unconfirmed : from_hot_part(way);
}

// There, both walks may run through calls that never return, and agree by chance.
bool X86CodeRules::lies_among_cold_parts(uint64_t start, StartSign sign, const WayOut& way) {
  constexpr int32_t kJumpToHotPart = 4096;
  if (sign == StartSign::Marked) return false;
  return is_failure_stub(code_, start) || (sign == StartSign::Break && way.caller &&
                                           way.points.back().longest_jump > kJumpToHotPart);
}

// In a cold part, what follows a call that never returns belongs to another function. So the one in
// which the way out ends must lead back to the address.
std::optional<CallerPlace> X86CodeRules::from_hot_part(const WayOut& way) {
  const PathPoint& first = way.points.front();
  const uint64_t landing = way.points.back().landing;
  if (!way.caller || landing <= first.address) return std::nullopt;
  const uint64_t lowest = std::max(lowest_start_for(landing), first.address + 1);
  int others = 0;
  for (auto start = start_before(landing, lowest); start && others < kMaxOtherFunctions;
       start = start_before(*start - 1, lowest)) {
    if (!walk_from(*start, ColdParts::Skip).calls) continue;
    ++others;
    const FunctionWalk& walk = walk_from(*start, ColdParts::Enter);
    const auto visit = walk.visits.find(first.address);
    if (visit == walk.visits.end()) continue;
    const std::optional<CallerPlace> caller = join_paths(first, visit->second.state);
    if (caller && fits_return(way, first, visit->second.state, *caller)) return caller;
  }
  return std::nullopt;
}

std::optional<uint64_t> X86CodeRules::start_before(uint64_t address, uint64_t lowest) {
  constexpr uint64_t kWindowSize = 512;
  constexpr size_t kMaxWindows = 1 << 16;
  if (starts_.size() > kMaxWindows) starts_.clear();
  for (uint64_t window = (address / kWindowSize) + 1; window-- > lowest / kWindowSize;) {
    if (!starts_.contains(window)) {
      std::vector<uint64_t> starts =
          start_candidates(code_, range_of(window * kWindowSize, kWindowSize));
      std::erase_if(starts, [&](uint64_t start) {
        return is_spent() || walk_from(start, ColdParts::Skip).visits.empty() ||
               start_sign_at(code_, start) == StartSign::None;
      });
      if (!is_spent()) starts_[window] = std::move(starts);
    }
    if (is_spent()) break;
    const std::vector<uint64_t>& starts = starts_.at(window);
    const auto after = std::ranges::upper_bound(starts, address);
    if (after != starts.begin())
      return after[-1] >= lowest ? std::optional(after[-1]) : std::nullopt;
  }
  return std::nullopt;
}

const FunctionWalk& X86CodeRules::walk_from(uint64_t start, ColdParts cold_parts) {
  if (const auto kept = walks_.find(std::pair(start, cold_parts)); kept != walks_.end())
    return kept->second;
  FunctionWalk walk = walk_function(code_, start, cold_parts);
  constexpr size_t kMaxKeptVisits = 1 << 18;
  if (kept_visits_ > kMaxKeptVisits) {
    walks_.clear();
    kept_visits_ = 0;
  }
  kept_visits_ += 1 + walk.visits.size();
  return walks_[{start, cold_parts}] = std::move(walk);
}

}  // namespace kvmprof::unwind
