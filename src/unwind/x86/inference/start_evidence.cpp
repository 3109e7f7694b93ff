#include "x86/inference/start_evidence.h"

#include <algorithm>

namespace kvmprof::unwind {
namespace {

struct Meeting {
  const PathPoint* point = nullptr;
  FrameState inside;
  bool is_reached = false;   // the walk from the start got to the address itself
  bool is_straight = false;  // and passed no call
  bool is_enough = false;    // for a function that has no return to confirm it
};

// A walk from the start ends at a jump table, so for most of a switch the two meet further on.
std::optional<Meeting> find_meeting(const WayOut& way, const PossibleStart& start,
                                    const Lazy<LeadIn>& lead_in) {
  const FunctionWalk& walk = start.walk;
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
  // Only its place is left to tie the address to this table's frame, which an epilogue has left.
  if (!table || !start.is_nearest || lead_in.get().has_popped) return std::nullopt;
  const int64_t pushed = lead_in.get().pushed;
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
                                         const Lazy<LeadIn>& lead_in) {
  const uint64_t address = way.points.front().address;
  if (address > walk.last_in_table_frame || walk.jumps_without_frame ||
      walk.visits.contains(address) || !walk.at_jump_table || lead_in.get().has_popped) {
    return std::nullopt;
  }
  const auto jump = std::ranges::find_if(way.points, &PathPoint::is_indirect_jump);
  if (jump == way.points.end() || jump->doubts > 0 || jump->state.sp != kFirstSp ||
      lead_in.get().pushed != 0) {
    return std::nullopt;
  }
  return join_paths(*jump, *walk.at_jump_table);
}

// A call that never returns leaves its arguments on the stack, and the way out knows nothing of
// them.
bool counts_arguments(const Meeting& meeting, const FunctionWalk& walk, const CallerPlace& caller,
                      const Lazy<LeadIn>& lead_in) {
  if (meeting.is_reached || !caller.cfa.is_from_sp()) return true;
  const FrameState& body = walk.at_jump_table.value_or(meeting.inside);
  return caller.cfa.offset == 8 - body.sp.offset + lead_in.get().pushed;
}

// There, both walks may run through calls that never return, and agree by chance.
bool lies_among_cold_parts(CodeView& code, uint64_t start, StartSign sign, const WayOut& way) {
  constexpr int32_t kJumpToHotPart = 4096;
  if (sign == StartSign::Marked) return false;
  const bool ends_far_away = way.caller && way.points.back().longest_jump > kJumpToHotPart;
  return is_failure_stub(code, start) || (sign == StartSign::Break && ends_far_away);
}

// The function never returns, and any way out has strayed into another. Only its calls can vouch
// for it.
bool stands_alone(const Meeting& meeting, const FunctionWalk& walk, const WayOut& way,
                  const CallerPlace& caller, const Lazy<LeadIn>& lead_in) {
  const int64_t pushed = lead_in.get().pushed - lead_in.get().left_over;
  const bool has_usual_depth =
      !caller.cfa.is_from_sp() || caller.cfa.offset == 8 - int64_t{walk.body_sp} + pushed;
  return has_usual_depth && way.has_calls && (way.caller ? meeting.is_reached : meeting.is_enough);
}

}  // namespace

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

StartEvidence weigh_start(CodeView& code, const PossibleStart& start, const WayOut& way,
                          const Lazy<LeadIn>& lead_in) {
  using enum StartWeight;
  const FunctionWalk& walk = start.walk;
  const StartSign sign = start_sign_at(code, start.address);
  const bool is_marked = start.is_nearest && sign == StartSign::Marked;
  const bool is_aligned = start.is_nearest && sign == StartSign::Aligned;
  if (const auto caller = from_dispatch(way, walk, lead_in); caller && is_marked)
    return {Confirmed, caller};

  const std::optional<Meeting> meeting = find_meeting(way, start, lead_in);
  if (!meeting) return {};
  const std::optional<CallerPlace> caller = join_paths(*meeting->point, meeting->inside);
  if (!caller || !counts_arguments(*meeting, walk, *caller, lead_in)) return {};
  if (meeting->is_straight && (is_marked || is_aligned)) return {Confirmed, caller};
  if (!meeting->is_straight && lies_among_cold_parts(code, start.address, sign, way))
    return {Doubtful};
  if (way.caller && fits_return(way, *meeting->point, meeting->inside, *caller))
    return {Confirmed, caller};
  if (way.caller && walk.returns)
    return {sign == StartSign::Marked && meeting->is_reached ? Contradicted : Doubtful};

  const bool is_plausible =
      (is_marked || (is_aligned && caller->bp.is_loaded)) && !is_failure_stub(code, start.address);
  if (!is_plausible || !stands_alone(*meeting, walk, way, *caller, lead_in)) return {};
  return {Unconfirmed, caller};
}

}  // namespace kvmprof::unwind
