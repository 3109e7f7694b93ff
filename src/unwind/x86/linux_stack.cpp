#include "kvmprof/unwind/x86/live_stack.h"

#include "x86/calls.h"
#include "x86/pt_regs.h"

namespace kvmprof::unwind {
namespace {

uint64_t plus(uint64_t address, int16_t offset) { return address + static_cast<uint64_t>(offset); }

std::optional<X86Registers> user_registers_at(Memory& memory, std::optional<uint64_t> address,
                                              size_t word_size) {
  const auto saved = address ? read_pt_regs(memory, *address, word_size) : std::nullopt;
  return saved ? std::optional(saved->registers) : std::nullopt;
}

// A place on a kernel stack. Each step moves it to the frame above, or else says why not.
class LinuxCursor {
 public:
  using Stop = std::optional<StopReason>;

  LinuxCursor(const X86Registers& registers, LinuxMemory& memory, const LinuxEntryCode& entry_code)
      : registers_(registers), abi_(registers.abi()), memory_(memory), entry_code_(entry_code) {}

  uint64_t ip() const { return registers_.ip(); }

  Stop step_by_orc() {
    // A call may be the last instruction of its function.
    const uint64_t address = interrupted_ ? ip() : ip() - 1;
    const OrcTable* const table = memory_.orc_table_at(address);
    return table != nullptr ? step_by_row(table->row_at(address)) : step_without_rows();
  }

  Stop step_by_frame_pointer() {
    if (leave_by(step_out_of_frameless) || leave_by(step_out_of_leaf)) return std::nullopt;
    const uint64_t bp = registers_.get(abi_.bp).value_or(0);
    if (bp == 0) return StopReason::Complete;
    if (const std::optional<uint64_t> address = encoded_pt_regs(bp)) {
      return move_to_saved(read_pt_regs(memory_, *address, abi_.word_size), true);
    }
    return step_by_frame_record(bp);
  }

  // Once the steps have stopped, for whatever reason.
  std::optional<X86Registers> user_registers() {
    if (user_) return user_;
    if (const auto address = find_user_pt_regs(memory_, registers_.sp(), abi_.word_size)) {
      return user_registers_at(memory_, address, abi_.word_size);
    }
    return interrupted_ ? user_registers_in_entry_code() : std::nullopt;
  }

 private:
  // Only interrupted code can be without a frame.
  bool leave_by(const auto& step_out) {
    if (!interrupted_ || !step_out(registers_, memory_)) return false;
    interrupted_ = false;
    return true;
  }

  Stop step_by_row(const OrcRow& row) {
    if (row.kind == OrcRow::Kind::Outermost) return StopReason::Complete;
    if (row.kind == OrcRow::Kind::Undefined)
      return leave_by(step_out_of_thunk) ? Stop() : StopReason::NoUnwindInfo;
    if (!value_of(row.frame_base)) return StopReason::BadRule;
    const std::optional<uint64_t> frame = frame_by(row);
    if (!frame) return StopReason::Unreadable;
    if (row.kind == OrcRow::Kind::Registers) {
      return move_to_saved(read_pt_regs(memory_, *frame, abi_.word_size), row.interrupted);
    }

    std::optional<uint64_t> bp = registers_.get(abi_.bp);
    if (row.bp_base != OrcRow::Base::None) {
      const auto base = row.bp_base == OrcRow::Base::Frame ? frame : value_of(row.bp_base);
      bp = base ? word_at(plus(*base, row.bp_offset)) : std::nullopt;
      if (!bp) return StopReason::Unreadable;
    }
    if (row.kind == OrcRow::Kind::Call) return move_to_caller(*frame, bp);
    X86Registers current = registers_;
    if (bp) current.set(abi_.bp, *bp);
    return move_to_saved(read_interrupt_frame(memory_, *frame, current), row.interrupted);
  }

  // The code that the kernel generates has frame pointers. A module that is not known yet has none,
  // and there bp may point at anything.
  Stop step_without_rows() {
    if (leave_by(step_out_of_frameless)) return std::nullopt;
    const std::optional<uint64_t> bp = registers_.get(abi_.bp);
    if (!bp || *bp - registers_.sp() >= kernel_stack_size(abi_.word_size)) {
      return StopReason::NoUnwindInfo;
    }
    const std::optional<uint64_t> caller = word_at(*bp + abi_.word_size);
    if (!caller || !is_return_address(memory_, *caller)) return StopReason::NoUnwindInfo;
    return step_by_frame_record(*bp);
  }

  Stop step_by_frame_record(uint64_t bp) {
    const std::optional<uint64_t> caller_bp = bp % abi_.word_size == 0 ? word_at(bp) : std::nullopt;
    if (!caller_bp) return StopReason::NoUnwindInfo;
    return move_to_caller(bp + (uint64_t{2} * abi_.word_size), caller_bp);
  }

  Stop move_to_caller(uint64_t sp, std::optional<uint64_t> bp) {
    const std::optional<uint64_t> return_address = word_at(sp - abi_.word_size);
    if (!return_address) return StopReason::Unreadable;
    X86Registers caller(abi_);
    caller.set(abi_.ip, *return_address);
    caller.set(abi_.sp, sp);
    if (bp) caller.set(abi_.bp, *bp);
    return move_to(caller, false);
  }

  Stop move_to_saved(const std::optional<SavedRegisters>& saved, bool interrupted) {
    if (!saved) return StopReason::Unreadable;
    if (!saved->in_user_mode) return move_to(saved->registers, interrupted);
    user_ = saved->registers;
    return StopReason::Complete;
  }

  Stop move_to(const X86Registers& next, bool interrupted) {
    if (!memory_.is_code(interrupted ? next.ip() : next.ip() - 1)) {
      return entry_code_.boot.contains(next.ip()) ? StopReason::Complete : StopReason::UnmappedCode;
    }
    if (next.sp() <= registers_.sp()) {
      const bool is_same_stack =
          registers_.sp() - next.sp() < kernel_stack_size(abi_.word_size) / 4;
      if (is_same_stack || --stack_changes_left_ < 0) return StopReason::NoProgress;
    }
    registers_ = next;
    interrupted_ = interrupted;
    return std::nullopt;
  }

  std::optional<uint64_t> value_of(OrcRow::Base base) const {
    // In the order of OrcRow::Base.
    constexpr size_t kNone = X86Registers::kMaxCount;
    constexpr auto kNumbers = std::to_array<size_t>({kNone, kNone, 0, 1, 5, 6, 7, 10, 13});
    return registers_.get(kNumbers[static_cast<size_t>(base)]);
  }

  std::optional<uint64_t> frame_by(const OrcRow& row) {
    const uint64_t base = value_of(row.frame_base).value_or(0);
    if (row.load == OrcRow::Load::Never) return plus(base, row.frame_offset);
    if (row.load == OrcRow::Load::AfterAdding) return word_at(plus(base, row.frame_offset));
    const std::optional<uint64_t> loaded = word_at(base);
    return loaded ? std::optional(plus(*loaded, row.frame_offset)) : std::nullopt;
  }

  // Entry code points bp at its pt_regs, and marks it: x86-64 sets the lowest bit, and i386 clears
  // the highest, which makes it look like the user's bp, which its system calls leave in place.
  std::optional<uint64_t> encoded_pt_regs(uint64_t bp) const {
    if (abi_.word_size == 8) return bp % 2 == 1 ? std::optional(bp - 1) : std::nullopt;
    constexpr uint64_t kHighestBit = 0x80000000;
    const uint64_t address = bp | kHighestBit;
    const bool is_on_this_stack = address - registers_.sp() < kernel_stack_size(abi_.word_size);
    return address != bp && is_on_this_stack ? std::optional(address) : std::nullopt;
  }

  // The registers of user space are in the processor until they are pushed, and once popped.
  // With page-table isolation these are slow instructions, and often sampled.
  std::optional<X86Registers> user_registers_in_entry_code() {
    if (entry_code_.syscall.contains(ip())) {
      constexpr size_t kCx = 2;  // where the instruction leaves the address to return to
      X86Registers user = registers_;
      user.set(abi_.ip, registers_.get(kCx).value_or(0));
      // sp serves as a scratch register here. Only an address in the lower half can be the user's.
      if (registers_.sp() >> 63 != 0 || registers_.sp() >> 40 == 0) {
        user.set(abi_.sp, 0);
        user.forget(abi_.sp);
      }
      return user;
    }
    if (!entry_code_.all.contains(ip())) return std::nullopt;
    // Above the processor's frame there may be an error code and a scratch register.
    for (uint64_t words = 0; words <= 2; ++words) {
      const uint64_t address = registers_.sp() + (words * abi_.word_size);
      const std::optional<SavedRegisters> saved =
          read_interrupt_frame(memory_, address, registers_);
      if (saved && saved->in_user_mode) return saved->registers;
    }
    return std::nullopt;
  }

  std::optional<uint64_t> word_at(uint64_t address) {
    return memory_.read(address, abi_.word_size);
  }

  X86Registers registers_;
  X86Registers::Abi abi_;
  LinuxMemory& memory_;
  const LinuxEntryCode& entry_code_;
  std::optional<X86Registers> user_;
  bool interrupted_ = true;  // and so not at a call
  // Task, softirq, interrupt, and the stacks of the exceptions that can come on top of each other.
  int stack_changes_left_ = 8;
};

// Scans a task's stack up to its pt_regs, and first the interrupt stack if `sp` is on one.
LinuxStackEnd scan_linux_stacks(uint64_t sp, size_t word_size, LinuxMemory& memory,
                                size_t max_frames, std::vector<uint64_t>& addresses) {
  const uint64_t size = kernel_stack_size(word_size);
  for (int stacks = 0; stacks < 2; ++stacks) {
    const std::optional<uint64_t> pt_regs = find_user_pt_regs(memory, sp, word_size);
    AddressRange rest{sp, pt_regs.value_or(align_up(sp + 1, size))};
    scan_words(rest, word_size, memory, max_frames, addresses);
    if (addresses.size() >= max_frames) return {StopReason::DepthLimit, std::nullopt};
    if (pt_regs) return {StopReason::Complete, user_registers_at(memory, pt_regs, word_size)};
    // An interrupt stack holds the sp that it took over from: x86-64 on top, i386 at the bottom.
    const uint64_t link = word_size == 8 ? rest.start - word_size : align_down(sp, size);
    const std::optional<uint64_t> previous = memory.read(link, word_size);
    if (!previous || align_down(*previous, size) == align_down(sp, size)) break;
    sp = *previous;
  }
  return {};
}

}  // namespace

LinuxStackEnd walk_linux_stack(LinuxUnwind method, const X86Registers& registers,
                               LinuxMemory& memory, const LinuxEntryCode& entry_code,
                               size_t max_frames, std::vector<uint64_t>& addresses) {
  LinuxCursor cursor(registers, memory, entry_code);
  while (addresses.size() < max_frames) {
    addresses.push_back(cursor.ip());
    if (method == LinuxUnwind::Scan) {
      LinuxStackEnd end = scan_linux_stacks(registers.sp(), registers.abi().word_size, memory,
                                            max_frames, addresses);
      if (!end.user) end.user = cursor.user_registers();
      return end;
    }
    const LinuxCursor::Stop stop =
        method == LinuxUnwind::Orc ? cursor.step_by_orc() : cursor.step_by_frame_pointer();
    if (!stop) continue;
    const std::optional<X86Registers> user = cursor.user_registers();
    return {user && entry_code.all.contains(cursor.ip()) ? StopReason::Complete : *stop, user};
  }
  return {StopReason::DepthLimit, std::nullopt};
}

}  // namespace kvmprof::unwind
