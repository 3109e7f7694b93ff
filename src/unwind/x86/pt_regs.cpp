#include "x86/pt_regs.h"

#include <array>
#include <span>

namespace kvmprof::unwind {
namespace {

struct PtRegsLayout {
  std::span<const uint8_t> general;  // the DWARF number of each of the first words
  uint64_t interrupt_frame;          // the index of its first word
  std::array<uint64_t, 2> paddings;  // above a task's pt_regs: the second with FRED or vm86
  uint16_t kernel_cs;
  uint16_t user_cs;
  uint16_t user_ss;
};

constexpr auto kGeneral64 =
    std::to_array<uint8_t>({15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5});
constexpr auto kGeneral32 = std::to_array<uint8_t>({3, 1, 2, 6, 7, 5, 0});
constexpr PtRegsLayout kLayout64{kGeneral64, 16, {0, 16}, 0x10, 0x33, 0x2b};
constexpr PtRegsLayout kLayout32{kGeneral32, 12, {8, 16}, 0x60, 0x73, 0x7b};
constexpr uint16_t kCompatUserCs = 0x23;

enum InterruptWord : uint8_t { Ip, Cs, Flags, Sp, Ss, InterruptWords };

const PtRegsLayout& layout_for(size_t word_size) { return word_size == 8 ? kLayout64 : kLayout32; }

X86Registers as_32_bit(const X86Registers& wide) {
  constexpr auto kWideNumbers = std::to_array<uint8_t>({0, 2, 1, 3, 7, 6, 4, 5, 16});
  X86Registers narrow(X86Registers::kAbi32);
  for (size_t number = 0; number < kWideNumbers.size(); ++number) {
    if (const auto value = wide.get(kWideNumbers[number])) narrow.set(number, *value);
  }
  return narrow;
}

}  // namespace

std::optional<SavedRegisters> read_interrupt_frame(Memory& memory, uint64_t address,
                                                   const X86Registers& current) {
  const X86Registers::Abi& abi = current.abi();
  const PtRegsLayout& layout = layout_for(abi.word_size);
  const auto place = [&](uint64_t word) { return address + (word * abi.word_size); };
  const std::optional<uint64_t> ip = memory.read(place(Ip), abi.word_size);
  const std::optional<uint64_t> cs = memory.read(place(Cs), 2);
  const std::optional<uint64_t> sp = memory.read(place(Sp), abi.word_size);
  if (!ip || !cs || !sp) return std::nullopt;

  SavedRegisters saved{current, *cs != layout.kernel_cs};
  saved.registers.set(abi.ip, *ip);
  saved.registers.set(abi.sp, *sp);
  if (!saved.in_user_mode) {
    // An i386 pushes no sp when it stays in its ring. Linux adds it since 5.3, a few words higher.
    constexpr uint64_t kNear = 64;
    if (abi.word_size == 4 && *sp - place(Sp) > kNear) saved.registers.set(abi.sp, place(Sp));
    return saved;
  }
  if (memory.read(place(Ss), 2) != layout.user_ss) return std::nullopt;
  if (*cs == layout.user_cs) return saved;
  if (abi.word_size != 8 || *cs != kCompatUserCs) return std::nullopt;
  return SavedRegisters{as_32_bit(saved.registers), true};
}

std::optional<SavedRegisters> read_pt_regs(Memory& memory, uint64_t address, size_t word_size) {
  const PtRegsLayout& layout = layout_for(word_size);
  X86Registers general(word_size == 8 ? X86Registers::kAbi64 : X86Registers::kAbi32);
  for (size_t i = 0; i < layout.general.size(); ++i) {
    const std::optional<uint64_t> value = memory.read(address + (i * word_size), word_size);
    if (!value) return std::nullopt;
    general.set(layout.general[i], *value);
  }
  return read_interrupt_frame(memory, address + (layout.interrupt_frame * word_size), general);
}

std::optional<uint64_t> find_user_pt_regs(Memory& memory, uint64_t sp, size_t word_size) {
  const PtRegsLayout& layout = layout_for(word_size);
  const uint64_t top = align_up(sp + 1, kernel_stack_size(word_size));
  for (const uint64_t padding : layout.paddings) {
    const uint64_t address =
        top - padding - ((layout.interrupt_frame + InterruptWords) * word_size);
    if (address < sp) break;
    const std::optional<SavedRegisters> saved = read_pt_regs(memory, address, word_size);
    if (saved && saved->in_user_mode) return address;
  }
  return std::nullopt;
}

}  // namespace kvmprof::unwind
