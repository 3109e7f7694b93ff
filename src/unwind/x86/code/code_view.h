#pragma once

#include <array>
#include <bitset>
#include <memory>
#include <optional>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/unwind/cfi/program_sections.h"

#include "x86/code/stack_effect.h"

namespace kvmprof::unwind {

// Gives how many bytes are there without a gap.
size_t read_program_code(const ProgramSections& program, ElfAddress address, MutableBytes into);

// A program's instructions, each decoded once.
class CodeView {
 public:
  explicit CodeView(const ProgramSections& program) : program_(program) {}

  const ProgramSections& program() const { return program_; }
  size_t read(uint64_t address, MutableBytes into);
  StackEffect effect_at(uint64_t address);
  // Where the code goes on behind a call that ends at `address`. Nothing if padding and the next
  // function follow, or the program's entry code.
  std::optional<uint64_t> behind_call(uint64_t address);

  // Whether the function returns and calls nothing. Compilers leave the stack unaligned for those.
  bool is_leaf(uint64_t function);

  // How many instructions were looked at.
  uint64_t steps() const { return steps_; }

  // Starts afresh if code that was missing may be there now, and says so. Whatever was concluded
  // from this view is then out of date.
  bool refresh();

 private:
  static constexpr uint64_t kBlockSize = 512;

  struct Block {
    std::array<std::byte, kBlockSize + kMaxInstructionSize> bytes{};
    size_t size = 0;
    std::array<StackEffect, kBlockSize> effects{};
    std::bitset<kBlockSize> is_decoded;
  };

  bool is_last_system_call(uint64_t address);
  bool explore_leaf(uint64_t function);

  const ProgramSections& program_;
  absl::flat_hash_map<uint64_t, std::unique_ptr<Block>> blocks_;
  absl::flat_hash_map<uint64_t, bool> leaves_;
  absl::flat_hash_map<uint64_t, uint64_t> gaps_;  // a missing address for each page that has one
  uint64_t steps_ = 0;
};

}  // namespace kvmprof::unwind
