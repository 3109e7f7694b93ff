#include "kvmprof/trace/flow_decoder.h"

#include <array>
#include <utility>
#include <vector>

#include "packet_stream.h"
#include "trace_clock.h"
#include "walk_limits.h"

namespace kvmprof::trace {
namespace {

using Kind = FlowStep::Kind;
using Needs = TracedInstruction::Needs;

bool is_user_address(uint64_t address) { return address != 0 && address >> 63 == 0; }

// An address is sent as the low bytes in which it differs from the last one.
std::optional<uint64_t> expand_address(const pt_packet_ip& packet, uint64_t last) {
  const auto replace = [&](unsigned bits) { return (last >> bits << bits) | packet.ip; };
  switch (packet.ipc) {
    case pt_ipc_update_16:
      return replace(16);
    case pt_ipc_update_32:
      return replace(32);
    case pt_ipc_update_48:
      return replace(48);
    case pt_ipc_sext_48:
      return static_cast<uint64_t>(static_cast<int64_t>(packet.ip << 16) >> 16);
    case pt_ipc_full:
      return packet.ip;
    default:
      return std::nullopt;
  }
}

// The CPU remembers its last 64 near calls. A return to the last of them costs one bit.
class ReturnStack {
 public:
  void push(uint64_t address) {
    addresses_[top_++ % addresses_.size()] = address;
    size_ = std::min(size_ + 1, addresses_.size());
  }
  // Zero when it is empty.
  uint64_t pop() {
    if (size_ == 0) return 0;
    --size_;
    return addresses_[--top_ % addresses_.size()];
  }
  void clear() { size_ = 0; }

 private:
  std::array<uint64_t, 64> addresses_{};
  size_t top_ = 0;
  size_t size_ = 0;
};

// Whose code runs. Packets announce a change ahead of the branch that makes it.
struct Setting {
  CodeWidth width = CodeWidth::Bits64;
  bool in_guest = false;
  uint64_t vmcs = 0;
  uint64_t page_table = 0;
};

}  // namespace

// Takes packets until one sets a goal, and then walks the code up to what that packet speaks of.
class FlowDecoder::Walk {
 public:
  Walk(const TraceFormat& format, TraceInput& input)
      : input_(input), packets_(input), clock_(format), compresses_(format.compresses_returns) {}

  const FlowStep* next() {
    if (taken_ == ready_.size()) {
      ready_.clear();
      taken_ = 0;
    }
    while (ready_.empty()) {
      if (goal_ != Goal::None) {
        walk();
      } else if (!take_packet()) {
        return nullptr;
      }
    }
    return &ready_[taken_++];
  }

 private:
  enum class Goal : uint8_t {
    None,
    Decisions,  // TNT
    Target,     // TIP
    Disabling,  // TIP.PGD
    Place,      // FUP
  };
  // What happened at a FUP's place.
  enum class Happening : uint8_t { Interruption, SyncPoint, Transaction, Abort, Write, Sleep };

  bool take_packet() {
    const PacketStream::Outcome outcome = packets_.next();
    if (outcome == PacketStream::Outcome::End) return false;
    if (outcome == PacketStream::Outcome::Gap) {
      lose_packets(packets_.gap());
    } else if (!take_status(packets_.packet())) {
      take_flow(packets_.packet());
    }
    return true;
  }

  // The packets that may come between any others. False for the rest.
  bool take_status(const pt_packet& packet) {
    limits_.earn(packet.size);
    const auto& payload = packet.payload;
    switch (packet.type) {
      case ppt_tsc:
        trusts_tsc_ = clock_.set_tsc(payload.tsc.tsc, packets_.read_at_tsc(), announced_.in_guest);
        return true;
      case ppt_tma:
        if (trusts_tsc_) clock_.align_crystal(payload.tma);
        return true;
      case ppt_mtc:
        clock_.tick_crystal(payload.mtc.ctc);
        return true;
      case ppt_cyc:
        clock_.add_cycles(payload.cyc.value);
        has_fresh_cycles_ = true;
        return true;
      case ppt_cbr:
        clock_.set_ratio(payload.cbr.ratio);
        return true;
      case ppt_pip:
        announced_.in_guest = payload.pip.nr != 0;
        announced_.page_table = payload.pip.cr3;
        return true;
      case ppt_vmcs:
        announced_.vmcs = payload.vmcs.base;
        return true;
      case ppt_mode:
        if (payload.mode.leaf != pt_mol_exec) return false;
        announced_.width = payload.mode.bits.exec.csl   ? CodeWidth::Bits64
                           : payload.mode.bits.exec.csd ? CodeWidth::Bits32
                                                        : CodeWidth::Bits16;
        return true;
      default:
        return false;
    }
  }

  void take_flow(const pt_packet& packet) {
    const auto& payload = packet.payload;
    limits_.use_trace();
    switch (packet.type) {
      case ppt_psb:
        return take_sync_point();
      case ppt_tnt_8:
      case ppt_tnt_64:
        return take_decisions(payload.tnt);
      case ppt_tip:
        return take_target(address_in(packet));
      case ppt_tip_pge:
        return take_enabling(address_in(packet));
      case ppt_tip_pgd:
        return take_disabling(address_in(packet));
      case ppt_fup:
        return take_place(address_in(packet));
      case ppt_ovf:
        return lose_packets(Gap::Overflow);
      case ppt_mode:
        enters_transaction_ = payload.mode.bits.tsx.intx != 0;
        if (!runs_) in_transaction_ = enters_transaction_;
        happening_ = payload.mode.bits.tsx.abrt ? Happening::Abort : Happening::Transaction;
        return;
      case ppt_ptw:
        value_ = payload.ptw.payload;
        if (payload.ptw.ip) {
          happening_ = Happening::Write;
        } else {
          add_remark(Kind::Write, 0, value_);
        }
        return;
      case ppt_exstop:
        if (payload.exstop.ip) happening_ = Happening::Sleep;
        return;
      default:
        return;
    }
  }

  // Zero when the packet withholds it.
  uint64_t address_in(const pt_packet& packet) {
    const std::optional<uint64_t> address = expand_address(packet.payload.ip, last_address_);
    last_address_ = address.value_or(last_address_);
    return address.value_or(0);
  }

  // From a PSB to its PSBEND, packets repeat the state of the CPU.
  void take_sync_point() {
    value_ = packets_.offset();
    last_address_ = 0;
    uint64_t place = 0;
    // Only a later packet tells whether the TSC is a guest's.
    std::optional<pt_packet> tsc;
    std::optional<pt_packet> crystal;
    for (;;) {
      const pt_packet& packet = packets_.packet();
      if (packets_.next() != PacketStream::Outcome::Packet || packet.type == ppt_ovf)
        return packets_.put_back();
      if (packet.type == ppt_psbend) break;
      if (packet.type == ppt_tsc || packet.type == ppt_tma) {
        (packet.type == ppt_tsc ? tsc : crystal) = packet;
      } else if (packet.type == ppt_fup) {
        place = address_in(packet);
      } else if (packet.type == ppt_mode && packet.payload.mode.leaf == pt_mol_tsx) {
        in_transaction_ = packet.payload.mode.bits.tsx.intx != 0;
      } else if (!take_status(packet)) {
        packets_.put_back();
        return lose_path(Gap::BadPacket);
      }
    }
    if (tsc) take_status(*tsc);
    if (crystal) take_status(*crystal);
    if (runs_ && place != 0) {
      happening_ = Happening::SyncPoint;
      return aim(Goal::Place, place);
    }
    if (!runs_) setting_ = announced_;
    // Some CPUs give an address although tracing is yet to be enabled (erratum BDM70).
    if (place != 0 && comes_next(ppt_tip_pge)) place = 0;
    add_remark(Kind::SyncPoint, place, value_);
    if (place != 0) begin(place);
  }

  void take_decisions(const pt_packet_tnt& decisions) {
    if (!runs_ || decisions.bit_size == 0) return;
    if (is_interrupted_) return lose_path(Gap::Mismatch);
    decisions_ = decisions;
    goal_ = Goal::Decisions;
  }

  void take_target(uint64_t target) {
    if (!runs_) return begin(target);
    if (target == 0) return lose_path(Gap::BadPacket);
    if (!is_interrupted_) return aim(Goal::Target, target);
    const bool exits = setting_.in_guest && !announced_.in_guest;
    interrupt(kCall | kAsynchronous | (exits ? kVmExit : kInterrupt), target);
  }

  void take_enabling(uint64_t target) {
    if (runs_) lose_path(Gap::Lost);
    begin(target);
  }

  void take_disabling(uint64_t target) {
    if (!runs_) return;
    if (!is_interrupted_) return aim(Goal::Disabling, target);
    interrupt(kAsynchronous | kTraceEnd, 0);
    runs_ = false;
  }

  void take_place(uint64_t place) {
    if (place == 0) return;
    if (runs_) return aim(Goal::Place, place);
    // After an overflow a FUP stands alone, and only tells where the trace goes on.
    const Happening happening = happening_;
    const bool stands_alone = has_overflowed_;
    begin(place);
    if (stands_alone) return;
    happening_ = happening;
    aim(Goal::Place, place);
  }

  void aim(Goal goal, uint64_t address) {
    goal_ = goal;
    goal_address_ = address;
  }

  void walk() {
    if (goal_ == Goal::Place && address_ == goal_address_) return reach_place();
    if (!limits_.spend()) return lose_path(Gap::Endless);
    const TracedInstruction* const found =
        input_.instruction_at(address_, setting_.width, setting_.in_guest);
    if (found == nullptr) {
      // Whatever that code did, it came to the TIP's target.
      if (goal_ == Goal::Target) packets_.put_back();
      return lose_path(Gap::NoCode);
    }
    const TracedInstruction instruction = *found;
    const uint64_t after = address_ + instruction.size;
    if (instruction.flags == 0) {
      add_instruction(instruction, after, false);
      return;
    }

    uint64_t target = after + static_cast<uint64_t>(int64_t{instruction.distance});
    if (setting_.width != CodeWidth::Bits64) target &= UINT32_MAX;
    const bool is_direct = instruction.needs != Needs::Target;
    // A call of the next instruction is only a way to learn its address.
    if (instruction.is_near && (instruction.flags & kCall) != 0 && !(is_direct && target == after))
      returns_.push(after);
    if (!is_direct) return walk_indirect(instruction);
    // An address filter ends the trace at any branch that leaves its range.
    if (goal_ == Goal::Disabling && target == goal_address_) return leave(instruction);
    if (instruction.needs == Needs::Nothing) {
      add_instruction(instruction, target, true);
      if (limits_.loops_at(target)) lose_path(Gap::Endless);
    } else if (goal_ == Goal::Decisions) {
      const bool taken = decide();
      add_instruction(instruction, taken ? target : after, taken);
    } else {
      lose_path(Gap::Mismatch);
    }
  }

  void walk_indirect(const TracedInstruction& instruction) {
    const bool is_return = instruction.is_near && (instruction.flags & kReturn) != 0;
    const uint64_t caller = is_return ? returns_.pop() : 0;
    if (goal_ == Goal::Disabling) return leave(instruction);
    if (goal_ == Goal::Decisions && is_return && compresses_) {
      if (!decide() || caller == 0) return lose_path(Gap::Mismatch);
      add_instruction(instruction, caller, true);
      return;
    }
    const uint64_t target = goal_ == Goal::Target      ? goal_address_
                            : goal_ == Goal::Decisions ? take_deferred_target()
                                                       : 0;
    if (target == 0) return lose_path(Gap::Mismatch);
    if (goal_ == Goal::Target) goal_ = Goal::None;
    use_packet();
    arrive(add_instruction(instruction, target, true));
  }

  // The CPU may fill up a TNT packet before it sends the TIPs of the branches in between.
  uint64_t take_deferred_target() {
    if (!comes_next(ppt_tip)) return 0;
    packets_.next();
    return address_in(packets_.packet());
  }

  // Takes the status packets up to the next other one, which stays.
  bool comes_next(pt_packet_type type) {
    PacketStream::Outcome outcome = packets_.next();
    while (outcome == PacketStream::Outcome::Packet && take_status(packets_.packet()))
      outcome = packets_.next();
    packets_.put_back();
    return outcome == PacketStream::Outcome::Packet && packets_.packet().type == type;
  }

  bool decide() {
    use_packet();
    if (--decisions_.bit_size == 0) goal_ = Goal::None;
    return (decisions_.payload >> decisions_.bit_size & 1) != 0;
  }

  void leave(const TracedInstruction& instruction) {
    use_packet();
    add_instruction(instruction, goal_address_, true).flags |= kTraceEnd;
    goal_ = Goal::None;
    runs_ = false;
  }

  void reach_place() {
    goal_ = Goal::None;
    switch (std::exchange(happening_, Happening::Interruption)) {
      case Happening::Abort:
        is_aborted_ = true;
        [[fallthrough]];
      case Happening::Interruption:
        is_interrupted_ = true;
        return;
      case Happening::SyncPoint:
        setting_ = announced_;
        clock_.forget_instructions();
        return add_remark(Kind::SyncPoint, address_, value_);
      case Happening::Transaction:
        in_transaction_ = enters_transaction_;
        return add_remark(Kind::Transaction, address_, 0);
      case Happening::Write:
        return add_remark(Kind::Write, address_, value_);
      case Happening::Sleep:
        return;
    }
  }

  void interrupt(FlowFlags flags, uint64_t target) {
    is_interrupted_ = false;
    use_packet();
    if (std::exchange(is_aborted_, false)) {
      in_transaction_ = false;
      flags = kAbort | (flags & kTraceEnd);
      FlowStep& abort = add(Kind::Transaction, address_);
      abort.flags = kBranch | flags;
      abort.to = target;
    }
    add_transfer(address_, target, flags);
  }

  void begin(uint64_t address) {
    if (address == 0) return;
    runs_ = true;
    has_overflowed_ = false;
    happening_ = Happening::Interruption;
    setting_ = announced_;
    use_packet();
    add_transfer(0, address, kTraceBegin | (in_transaction_ ? kInTransaction : 0));
  }

  // The packets go on as they should, and the next one with an address leads back to the path.
  void lose_path(Gap gap) {
    tsc_ = std::max(tsc_, clock_.estimate());
    add(Kind::Gap, runs_ ? address_ : 0).gap = gap;
    goal_ = Goal::None;
    happening_ = Happening::Interruption;
    runs_ = is_interrupted_ = is_aborted_ = false;
    returns_.clear();
  }

  void lose_packets(Gap gap) {
    lose_path(gap);
    in_transaction_ = false;
    has_overflowed_ = gap == Gap::Overflow;
    if (has_overflowed_) return;
    clock_.forget_crystal();
    announced_ = {};
  }

  // A packet's time is that of the step which it speaks of, and not of those that lead there.
  void use_packet() {
    limits_.use_trace();
    tsc_ = std::max(tsc_, clock_.tsc());
    if (std::exchange(has_fresh_cycles_, false)) cycles_ = clock_.cycles();
    if (clock_.ratio() != told_ratio_) {
      told_ratio_ = clock_.ratio();
      add(Kind::Frequency, 0).value = told_ratio_;
    }
  }

  // Completes a branch whose target came in a packet.
  void arrive(FlowStep& step) {
    setting_ = announced_;
    step.to_guest = setting_.in_guest;
    // The records of what the kernel did, such as a new map, must come before the program goes on.
    if (is_user_address(step.to) && !is_user_address(step.from))
      step.tsc = tsc_ = clock_.estimate();
  }

  FlowStep& add(Kind kind, uint64_t from) {
    return ready_.emplace_back(FlowStep{.kind = kind,
                                        .from_guest = setting_.in_guest,
                                        .to_guest = setting_.in_guest,
                                        .width = setting_.width,
                                        .from = from,
                                        .guest_space = (setting_.vmcs << 20) ^ setting_.page_table,
                                        .tsc = tsc_,
                                        .ticks = clock_.ticks()});
  }

  FlowStep& add_instruction(const TracedInstruction& instruction, uint64_t next, bool branched) {
    clock_.count_instruction();
    FlowStep& step = add(Kind::Instruction, std::exchange(address_, next));
    step.instruction = instruction;
    step.flags = instruction.flags | (in_transaction_ ? kInTransaction : 0);
    step.branched = branched;
    step.to = branched ? next : 0;
    step.cycles = std::exchange(cycles_, 0);
    return step;
  }

  void add_transfer(uint64_t from, uint64_t to, FlowFlags flags) {
    FlowStep& step = add(Kind::Transfer, from);
    step.flags = kBranch | flags;
    step.branched = true;
    step.to = address_ = to;
    step.cycles = std::exchange(cycles_, 0);
    arrive(step);
  }

  void add_remark(Kind kind, uint64_t place, uint64_t value) {
    tsc_ = std::max(tsc_, clock_.tsc());
    FlowStep& step = add(kind, place);
    step.value = value;
    if (in_transaction_) step.flags = kInTransaction;
    use_packet();
  }

  TraceInput& input_;
  PacketStream packets_;
  TraceClock clock_;
  WalkLimits limits_;
  ReturnStack returns_;
  bool compresses_;
  std::vector<FlowStep> ready_;
  size_t taken_ = 0;

  // What packets have told, ahead of the walk.
  Setting announced_;
  Goal goal_ = Goal::None;
  uint64_t goal_address_ = 0;
  pt_packet_tnt decisions_{};
  Happening happening_ = Happening::Interruption;
  uint64_t value_ = 0;  // of that happening
  uint64_t last_address_ = 0;
  bool enters_transaction_ = false;
  bool trusts_tsc_ = false;
  bool has_fresh_cycles_ = false;
  bool has_overflowed_ = false;

  // Where the walk is.
  bool runs_ = false;  // tracing is on, and `address_` is known
  uint64_t address_ = 0;
  Setting setting_;
  uint64_t tsc_ = 0;
  uint64_t cycles_ = 0;  // for the next step
  uint8_t told_ratio_ = 0;
  bool in_transaction_ = false;
  bool is_interrupted_ = false;  // at `address_`; the next TIP tells where to
  bool is_aborted_ = false;
};

FlowDecoder::FlowDecoder(const TraceFormat& format, TraceInput& input)
    : walk_(std::make_unique<Walk>(format, input)) {}

FlowDecoder::~FlowDecoder() = default;

const FlowStep* FlowDecoder::next() { return walk_->next(); }

}  // namespace kvmprof::trace
