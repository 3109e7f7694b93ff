#include "x86/inference/code_rules.h"

#include <algorithm>
#include <array>

#include "kvmprof/unwind/x86/registers.h"

#include "x86/inference/start_evidence.h"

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

}  // namespace

std::optional<FrameRule> X86CodeRules::rule_at(ElfAddress address, FramePlace place) {
  if (is_in_signal_trampoline(code_.program(), address + (place == FramePlace::InCall ? 1 : 0)))
    return signal_frame_rule();
  if (place == FramePlace::InCall && is_thread_exit(code_.program(), address + 1))
    return FrameRule{.kind = FrameRule::Kind::Outermost, .word_size = 8};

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
  const Lazy<LeadIn> lead_in([&] { return lead_in_to(code_, address); });
  std::optional<CallerPlace> unconfirmed;
  std::optional<FrameState> nearer_frame;  // at the address, from a start with no call between
  bool is_nearest = true;
  int tries = 0;
  int others = 0;
  for (auto start = start_before(address, lowest);
       start && others < kMaxOtherFunctions && ++tries <= kMaxStarts;
       start = start_before(*start - 1, lowest)) {
    const FunctionWalk& walk = walk_from(*start, ColdParts::Skip);
    const auto [weight, caller] = weigh_start(code_, {*start, walk, is_nearest}, way, lead_in);
    if (weight == StartWeight::Confirmed) return caller;
    if (weight == StartWeight::Contradicted) return std::nullopt;
    if (weight == StartWeight::Doubtful) break;
    const auto own = walk.visits.find(address);
    const bool is_reached = own != walk.visits.end();
    if (weight == StartWeight::Unconfirmed) {
      // With a frame pointer, a walk can stray through a whole prologue and keep to the ABI.
      if (is_reached && nearer_frame && !is_same_frame(*nearer_frame, own->second.state)) break;
      unconfirmed = caller;
    }
    // A function may set up its frame late, at what looks like a start of its own.
    const bool is_straight = is_reached && own->second.resumed_at == 0;
    is_nearest &= is_straight || !(walk.calls || walk.at_jump_table);
    if (is_straight && walk.calls && !nearer_frame) nearer_frame = own->second.state;
    if (walk.calls && (walk.returns || !way.caller)) ++others;
  }
  return unconfirmed ? unconfirmed : from_hot_part(way);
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
    auto known = starts_.find(window);
    if (known == starts_.end()) {
      std::vector<uint64_t> starts =
          start_candidates(code_, range_of(window * kWindowSize, kWindowSize));
      std::erase_if(starts, [&](uint64_t start) {
        return is_spent() || walk_from(start, ColdParts::Skip).visits.empty() ||
               start_sign_at(code_, start) == StartSign::None;
      });
      if (!is_spent()) known = starts_.emplace(window, std::move(starts)).first;
    }
    if (is_spent()) break;
    const std::vector<uint64_t>& starts = known->second;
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
