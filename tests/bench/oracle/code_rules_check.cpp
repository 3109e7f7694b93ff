// Compares the rules that are read from programs' code with those of their own .eh_frame.
//
//   code_rules_check [--instructions] [--every N] [--window] [--list] PROGRAM...
//
// It looks at each call, or with --instructions at each instruction as a sample's own frame.
// --every takes only each Nth, and --list prints every address whose rule is not the same.
// --window hides all code but what a guest's recording holds for that one address.
#include <elf.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/resolve/store/binary_sections.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/unwind/x86/registers.h"

#include "x86/inference/code_rules.h"

namespace kvmprof::unwind {
namespace {

constexpr X86Registers::Abi kAbi = X86Registers::kAbi64;
// As in src/guest/files/code_copier.cpp.
constexpr uint64_t kPagesAroundCode = 16;

struct CheckOptions {
  bool instructions = false;
  bool window = false;
  bool list = false;
  uint64_t every = 1;
};

// With OtherBase one rule counts from rsp and the other from rbp, so only a running program could
// tell whether they agree.
enum Verdict : uint8_t { Same, OtherBase, Absent, Wrong };
constexpr std::array kVerdictNames = {"same", "other-base", "absent", "wrong"};
using VerdictCounts = std::array<uint64_t, kVerdictNames.size()>;

std::optional<int32_t> slot_of(const FrameRule& rule, uint8_t number) {
  const auto found = std::ranges::find(rule.saved, number, &FrameRule::Saved::number);
  return found != rule.saved.end() ? std::optional(found->offset) : std::nullopt;
}

Verdict judge(const FrameRule& table, const std::optional<FrameRule>& read) {
  if (!read) return Absent;
  if (table.kind != read->kind) return Wrong;
  if (table.kind == FrameRule::Kind::Signal) return Same;
  if (!table.cfa_expression.empty()) return OtherBase;
  if (slot_of(table, kAbi.ip) != slot_of(*read, kAbi.ip)) return Wrong;
  const bool has_same_base = table.cfa_register == read->cfa_register;
  if (has_same_base && table.cfa_offset != read->cfa_offset) return Wrong;
  if ((read->forgotten >> kAbi.bp & 1) != 0) return Absent;

  // Tables go on naming the slot of a register that has been popped.
  const std::optional<int32_t> slot = slot_of(table, kAbi.bp);
  const bool is_popped = slot && table.cfa_register == kAbi.sp && *slot < -table.cfa_offset;
  const std::optional<int32_t> read_slot = slot_of(*read, kAbi.bp);
  if (slot != read_slot && !(is_popped && !read_slot)) return Wrong;
  return has_same_base ? Same : OtherBase;
}

std::string describe(const FrameRule& rule) {
  return fmt::format("r{}+{},rbp@{}", rule.cfa_register, rule.cfa_offset,
                     slot_of(rule, kAbi.bp).value_or(0));
}

// Reads rules from the pages around each address alone.
class WindowedRules {
 public:
  explicit WindowedRules(const ProgramSections& whole) : program_(whole) {
    program_.read_code = [this, &whole](ElfAddress address, MutableBytes into) -> size_t {
      if (!window_.contains(address.value)) return 0;
      const size_t size = std::min<uint64_t>(into.size(), window_.end - address.value);
      return whole.read_code(address, into.first(size));
    };
  }

  std::optional<FrameRule> rule_at(ElfAddress address, FramePlace place) {
    constexpr uint64_t kPage = 4096;
    constexpr uint64_t kReach = kPagesAroundCode * kPage;
    const uint64_t page = address.value / kPage * kPage;
    if (const uint64_t end = page + kPage + kReach; end != window_.end) {
      window_ = {page - std::min(page, kReach), end};
      rules_.emplace(program_);
    }
    return rules_->rule_at(address, place);
  }

 private:
  ProgramSections program_;
  AddressRange window_;
  std::optional<X86CodeRules> rules_;
};

VerdictCounts check_program(const std::string& path, const CheckOptions& options) {
  VerdictCounts counts{};
  const auto file = symbols::ElfFile::open(open_regular_file(path));
  if (!file || file->machine() != EM_X86_64 || !file->has_code()) return counts;
  const symbols::ElfSection* const text = file->section(".text");
  if (text == nullptr) return counts;
  const symbols::Binary binary(file);
  const ProgramSections program = resolve::sections_of(binary);
  X86CodeRules rules(program);
  WindowedRules windowed_rules(program);
  ProgramSections without_code = program;
  without_code.read_code = nullptr;
  without_code.separate_debug_frame = [] { return SectionCopy(); };
  const CallFrameInfo tables(without_code);

  const ByteBuffer code = file->copy_of(*text);
  const FramePlace place = options.instructions ? FramePlace::Interrupted : FramePlace::InCall;
  for (uint64_t next = 0, sites = 0; next < code.size();) {
    const StackEffect effect = decode_stack_effect(Bytes(code).subspan(next));
    const uint64_t at = options.instructions ? next : next + effect.length - 1;
    next += std::max<uint64_t>(effect.length, 1);
    // Padding never runs, and tables say anything of it.
    const bool runs =
        effect.kind != StackEffect::Kind::Nop && effect.kind != StackEffect::Kind::Stop;
    if (!(options.instructions ? runs : effect.is_call()) || ++sites % options.every != 0) continue;
    const FrameRule* const table = tables.rule_at(FileOffset(text->offset + at), place);
    if (table == nullptr) continue;
    const ElfAddress address = text->address + at;
    const std::optional<FrameRule> read =
        options.window ? windowed_rules.rule_at(address, place) : rules.rule_at(address, place);
    const Verdict verdict = judge(*table, read);
    ++counts[verdict];
    if (options.list && verdict != Same) {
      fmt::print("{} {} {:x} table {} code {}\n", kVerdictNames[verdict], path, address.value,
                 describe(*table), read ? describe(*read) : "none");
    }
  }
  return counts;
}

void print_counts(const VerdictCounts& counts, std::string_view name) {
  for (const uint64_t count : counts) fmt::print("{:>11}", count);
  fmt::print("  {}\n", name);
}

void check_programs(std::span<char*> arguments) {
  CheckOptions options;
  VerdictCounts total{};
  for (const char* const name : kVerdictNames) fmt::print("{:>11}", name);
  fmt::print("\n");
  for (size_t index = 1; index < arguments.size(); ++index) {
    const std::string argument = arguments[index];
    if (argument == "--instructions") {
      options.instructions = true;
    } else if (argument == "--window") {
      options.window = true;
    } else if (argument == "--list") {
      options.list = true;
    } else if (argument == "--every" && index + 1 < arguments.size()) {
      options.every = std::max<uint64_t>(1, std::strtoull(arguments[++index], nullptr, 10));
    } else if (const VerdictCounts counts = check_program(argument, options);
               counts != VerdictCounts{}) {
      print_counts(counts, argument);
      std::ranges::transform(total, counts, total.begin(), std::plus());
    }
  }
  print_counts(total, "total");
}

}  // namespace
}  // namespace kvmprof::unwind

int main(int argc, char** argv) {
  kvmprof::unwind::check_programs({argv, static_cast<size_t>(argc)});
}
