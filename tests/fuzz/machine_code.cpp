// The input is machine code with no unwind tables. Rules are read from it, and stacks unwound.
#include "target.h"
#include "unwind/bare_code.h"
#include "x86/inference/code_rules.h"

namespace kvmprof {
namespace {

constexpr uint64_t kCode = unwind::BareCode::kStart;
// Each may search all the code before it, and so they are most of what an input costs.
constexpr uint64_t kPlaces = 3;

void read_rules(const unwind::BareCode& code, uint64_t size) {
  constexpr uint64_t kMostSteps = 2'000'000;
  unwind::X86CodeRules rules(code.cfi().program());
  for (uint64_t index = 0; index < kPlaces; ++index) {
    for (const auto place : {unwind::FramePlace::Interrupted, unwind::FramePlace::InCall}) {
      const uint64_t steps = rules.steps();
      const auto rule =
          rules.rule_at(ElfAddress(kCode + ((index + 1) * size / (kPlaces + 1))), place);
      insist(rules.steps() - steps < kMostSteps, "an address takes bounded work");
      insist(!rule || !rule->is_from_code || rule->cfa_offset >= 8, "a caller lies further up");
    }
  }
}

void unwind_stack(const unwind::BareCode& code, uint64_t size) {
  constexpr uint64_t kStack = 0x7000;
  constexpr size_t kMaxFrames = 8;
  std::vector<uint64_t> words(64);
  for (uint64_t index = 0; index < words.size(); ++index) words[index] = kCode + (index * 7 % size);
  unwind::StackCopy memory(kStack, std::as_bytes(std::span(words)), true);
  unwind::X86Registers registers(unwind::X86Registers::kAbi64);
  for (size_t number = 0; number < registers.abi().ip; ++number) registers.set(number, kStack);
  registers.set(registers.abi().ip, kCode);
  std::vector<uint64_t> addresses;
  unwind::make_unwinder(unwind::UnwinderKind::Builtin)
      ->unwind(registers, memory, code, kMaxFrames, addresses);
  insist(addresses.size() <= kMaxFrames, "a walk keeps to its limit");
}

}  // namespace

void try_input(Bytes input) {
  if (input.empty()) return;
  const unwind::BareCode code(input, input.size() % 2 == 0);
  read_rules(code, input.size());
  unwind_stack(code, input.size());
}

}  // namespace kvmprof
