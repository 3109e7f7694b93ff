// The input is a byte that chooses the machine, the section and the unwinder; the size of an
// .eh_frame_hdr, and that; and then call frame information. Stacks are unwound by it.
#include "kvmprof/symbols/elf/function_bounds.h"
#include "kvmprof/unwind/unwinder.h"

#include "target.h"
#include "unwind/fake_program.h"

namespace kvmprof {
namespace {

constexpr uint64_t kText = unwind::FakeProgram::kText.start;
constexpr uint64_t kStack = 0x7000;
constexpr size_t kMaxFrames = 8;

enum Choice : uint8_t { I386 = 1, DebugFrame = 2, Libunwind = 4 };

unwind::FakeProgram::Sections sections_in(uint8_t choice, ByteReader input) {
  const Bytes header = input.bytes(input.u8());
  const Bytes frames = input.rest();
  return {{".eh_frame_hdr", {ElfAddress(0x402000), {header.begin(), header.end()}}},
          {(choice & DebugFrame) != 0 ? ".debug_frame" : ".eh_frame",
           {ElfAddress(0x402100), {frames.begin(), frames.end()}}}};
}

// Saved frame pointers and return addresses in turn.
ByteBuffer make_stack(size_t word_size) {
  ByteBuffer bytes;
  ByteWriter out(bytes);
  for (uint64_t frame = 1; frame <= 32; ++frame) {
    for (const uint64_t word : {kStack + (frame * 2 * word_size), kText + (frame * 7)}) {
      out.bytes(bytes_of(word).first(word_size));
    }
  }
  return bytes;
}

}  // namespace

void try_input(Bytes input) {
  ByteReader reader(input);
  const uint8_t choice = reader.u8();
  const unwind::FakeProgram code(sections_in(choice, reader), (choice & I386) != 0 ? 4 : 8);
  const auto& abi =
      (choice & I386) != 0 ? unwind::X86Registers::kAbi32 : unwind::X86Registers::kAbi64;
  const ByteBuffer stack = make_stack(abi.word_size);
  unwind::StackCopy memory(kStack, stack, true);
  const std::unique_ptr<unwind::Unwinder> unwinder = unwind::make_unwinder(
      (choice & Libunwind) != 0 ? unwind::UnwinderKind::Libunwind : unwind::UnwinderKind::Builtin);

  const unwind::SectionCopy frames = sections_in(choice, reader)[".eh_frame"];
  const symbols::FunctionBounds bounds(ByteReader(frames.bytes), frames.address, abi.word_size);
  const ElfAddress inside(kText + 0x20);
  insist(bounds.start_of(inside).value_or(inside) <= inside, "a function starts before its code");

  unwind::X86Registers registers(abi);
  for (size_t number = 0; number < abi.ip; ++number) registers.set(number, kStack);
  for (const uint64_t offset : {0U, 1U, 4U, 0x20U, 0x40U, 0x80U, 0xffU}) {
    registers.set(abi.ip, kText + offset);
    std::vector<uint64_t> addresses;
    unwinder->unwind(registers, memory, code, kMaxFrames, addresses);
    insist(addresses.size() <= kMaxFrames, "a walk keeps to its limit");
  }
}

}  // namespace kvmprof
