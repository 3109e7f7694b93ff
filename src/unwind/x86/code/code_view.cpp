#include "x86/code/code_view.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_set.h>

namespace kvmprof::unwind {

size_t read_program_code(const ProgramSections& program, ElfAddress address, MutableBytes into) {
  size_t size = 0;
  while (program.read_code && size < into.size()) {
    const size_t more = program.read_code(address + size, into.subspan(size));
    if (more == 0) break;
    size += more;
  }
  return size;
}

size_t CodeView::read(uint64_t address, MutableBytes into) {
  constexpr uint64_t kCodePageSize = 4096;
  const size_t size = read_program_code(program_, ElfAddress(address), into);
  if (size < into.size()) gaps_.try_emplace((address + size) / kCodePageSize, address + size);
  return size;
}

bool CodeView::refresh() {
  constexpr size_t kMaxGaps = 512;
  constexpr size_t kMaxLeaves = 1 << 16;
  const auto is_filled = [&](const auto& gap) {
    std::array<std::byte, 1> byte{};
    return read_program_code(program_, ElfAddress(gap.second), byte) != 0;
  };
  if (gaps_.size() <= kMaxGaps && leaves_.size() <= kMaxLeaves &&
      std::ranges::none_of(gaps_, is_filled)) {
    return false;
  }
  blocks_.clear();
  leaves_.clear();
  gaps_.clear();
  return true;
}

StackEffect CodeView::effect_at(uint64_t address) {
  constexpr size_t kMaxBlocks = 2048;
  ++steps_;
  if (blocks_.size() > kMaxBlocks) blocks_.clear();
  const uint64_t index = address % kBlockSize;
  std::unique_ptr<Block>& block = blocks_[address - index];
  if (!block) {
    // Making a block costs as much as many steps.
    steps_ += kBlockSize / 16;
    block = std::make_unique<Block>();
    block->size = read(address - index, block->bytes);
  }
  StackEffect& effect = block->effects[index];
  if (block->is_decoded[index]) return effect;
  block->is_decoded[index] = true;
  if (index + kMaxInstructionSize <= block->size) {
    effect = decode_stack_effect(Bytes(block->bytes).subspan(index, kMaxInstructionSize));
  } else {
    std::array<std::byte, kMaxInstructionSize> bytes{};
    effect = decode_stack_effect(Bytes(bytes).first(read(address, bytes)));
  }
  if (effect.kind == StackEffect::Kind::SystemCall && is_last_system_call(address))
    effect.kind = StackEffect::Kind::Stop;
  return effect;
}

bool CodeView::is_last_system_call(uint64_t address) {
  using namespace std::string_view_literals;
  // mov $60 or $231, %eax, which stand for exit and exit_group
  std::array<std::byte, 5> bytes{};
  const std::string_view before = as_text(Bytes(bytes).first(read(address - bytes.size(), bytes)));
  return before == "\xb8\x3c\0\0\0"sv || before == "\xb8\xe7\0\0\0"sv;
}

std::optional<uint64_t> CodeView::behind_call(uint64_t address) {
  using enum StackEffect::Kind;
  constexpr int kMaxNops = 16;
  for (int nops = 0; nops < kMaxNops; ++nops) {
    const StackEffect effect = effect_at(address);
    const bool is_prologue = effect.kind == Endbr || effect.kind == PushBp ||
                             (effect.kind == AddToSp && effect.operand < 0);
    if (is_prologue && nops > 0 && address % 16 == 0) return std::nullopt;
    if (effect.kind != Nop) break;
    address += effect.length;
  }
  return address != program_.entry_point.value ? std::optional(address) : std::nullopt;
}

bool CodeView::is_leaf(uint64_t function) {
  const auto [found, added] = leaves_.try_emplace(function);
  if (added) found->second = explore_leaf(function);
  return found->second;
}

bool CodeView::explore_leaf(uint64_t function) {
  using enum StackEffect::Kind;
  constexpr size_t kMaxLeafInstructions = 1024;
  absl::flat_hash_set<uint64_t> seen;
  bool returns = false;
  for (std::vector<uint64_t> open{function}; !open.empty();) {
    const uint64_t address = open.back();
    open.pop_back();
    if (!seen.insert(address).second) continue;
    const StackEffect effect = effect_at(address);
    if (effect.is_call() || effect.length == 0 || seen.size() > kMaxLeafInstructions) return false;
    if (effect.kind == Return) {
      // A longer one is a jump to another program's function, of which nothing is known.
      if (effect.length > 2) return false;
      returns = true;
    } else if (effect.kind != Stop && effect.kind != IndirectJump) {
      if (effect.kind == Jump || effect.kind == Branch) open.push_back(effect.target(address));
      if (effect.kind != Jump) open.push_back(address + effect.length);
    }
  }
  return returns;
}

}  // namespace kvmprof::unwind
