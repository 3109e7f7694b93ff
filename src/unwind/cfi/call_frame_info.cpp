#include "kvmprof/unwind/cfi/call_frame_info.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <span>
#include <utility>

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_set.h>

#include "kvmprof/base/interner.h"
#include "kvmprof/base/lazy.h"
#include "kvmprof/base/os/eager_lock.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/shortage.h"

#include "cfi/cfi_limits.h"
#include "cfi/frame_rule.h"
#include "x86/inference/code_rules.h"
#include "x86/stubs.h"

namespace kvmprof::unwind {
namespace {

using Operations = std::span<const Dwarf_Op>;

// The longest in real code, that of a PLT, has nine.
constexpr size_t kMaxOperations = 64;

constexpr uint16_t kNamesSection = 1;
constexpr uint16_t kSearchTableSection = 2;
constexpr uint16_t kFramesSection = 3;

Operation register_plus(uint64_t number, uint64_t offset) {
  return {DW_OP_bregx, static_cast<uint8_t>(std::min<uint64_t>(number, UINT8_MAX)), offset};
}

// A jump into the middle of an operation, or before the first, gets an index past the end.
uint64_t jump_target(const Dwarf_Op& jump, Operations all) {
  constexpr uint64_t kJumpSize = 3;
  const auto distance = static_cast<int16_t>(jump.number);
  const uint64_t target = jump.offset + kJumpSize + static_cast<uint64_t>(distance);
  const auto found = std::ranges::find(all, target, &Dwarf_Op::offset);
  if (found != all.end()) return static_cast<uint64_t>(found - all.begin());
  return distance >= 0 && target > all.back().offset ? all.size() : UINT64_MAX;
}

Operation translate(const Dwarf_Op& op, Operations all) {
  const uint8_t code = op.atom;
  if (code >= DW_OP_lit0 && code <= DW_OP_lit31) {
    return {.code = DW_OP_constu, .operand = uint64_t{code} - DW_OP_lit0};
  }
  if (code >= DW_OP_const1u && code <= DW_OP_consts) {
    return {.code = DW_OP_constu, .operand = op.number};
  }
  if (code >= DW_OP_breg0 && code <= DW_OP_breg31) {
    return register_plus(uint64_t{code} - DW_OP_breg0, op.number);
  }
  if (code == DW_OP_bregx) return register_plus(op.number, op.number2);
  if (code == DW_OP_regx) return register_plus(op.number, 0);
  if (code == DW_OP_skip || code == DW_OP_bra) {
    return {.code = code, .operand = jump_target(op, all)};
  }
  return {.code = code, .operand = op.number};
}

Expression translate(Operations all) {
  Expression expression;
  for (const Dwarf_Op& op : all) expression.push_back(translate(op, all));
  return expression;
}

std::optional<int32_t> small_offset(uint64_t offset) {
  const auto value = static_cast<int64_t>(offset);
  return std::in_range<int32_t>(value) ? std::optional(static_cast<int32_t>(value)) : std::nullopt;
}

bool read_cfa(Dwarf_Frame* row, FrameRule& rule) {
  Dwarf_Op* ops = nullptr;
  size_t count = 0;
  if (dwarf_frame_cfa(row, &ops, &count) != 0 || count == 0 || count > kMaxOperations) return false;
  const Operation first = translate(*ops, {ops, count});
  const auto offset = small_offset(first.operand);
  if (count == 1 && first.code == DW_OP_bregx && offset) {
    rule.cfa_register = first.register_number;
    rule.cfa_offset = *offset;
  } else {
    rule.cfa_expression = translate({ops, count});
  }
  return true;
}

// libdw spells every kind of register rule as an expression.
void add_register(uint8_t number, Operations ops, FrameRule& rule) {
  if (ops.size() == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst) {
    if (const auto offset = small_offset(ops[1].number)) {
      rule.saved.push_back({number, *offset});
      return;
    }
  }
  const bool is_marked_value = ops.back().atom == DW_OP_stack_value;
  rule.computed.push_back({number, is_marked_value || ops[0].atom == DW_OP_regx,
                           translate(ops.first(ops.size() - (is_marked_value ? 1 : 0)))});
}

bool is_cfa_itself(Operations ops) {
  return ops.size() == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_stack_value;
}

FrameRule::Kind read_row(Dwarf_Frame* row, const X86Registers::Abi& abi, FrameRule& rule) {
  using enum FrameRule::Kind;
  bool is_signal = false;
  const int return_column = dwarf_frame_info(row, nullptr, nullptr, &is_signal);
  for (uint8_t number = 0; number <= abi.ip; ++number) {
    std::array<Dwarf_Op, 3> storage{};
    Dwarf_Op* ops = nullptr;
    size_t count = 0;
    const int column = number == abi.ip ? return_column : number;
    if (dwarf_frame_register(row, column, storage.data(), &ops, &count) != 0) return Unusable;
    if (count > kMaxOperations) return Unusable;
    // No operations mean "undefined", or with a null pointer "the same value". That counts only
    // for the return address, since libdw also calls an untouched rbx undefined.
    if (count == 0 && number == abi.ip) return ops != nullptr ? Outermost : Unusable;
    if (count == 0 || (number == abi.sp && is_cfa_itself({ops, count}))) continue;
    add_register(number, {ops, count}, rule);
  }
  if (!read_cfa(row, rule)) return Unusable;
  return is_signal ? Signal : Call;
}

// libdw reads only ELF files, so this makes one that has nothing but a section of call frame
// information, called `name`, and its search table.
template <typename FileHeader, typename SectionHeader>
ByteBuffer wrap_sections(uint16_t machine, std::string_view name, const SectionCopy& frames,
                         const SectionCopy& search_table) {
  using Word = decltype(SectionHeader::sh_size);
  using namespace std::string_literals;
  const std::string names = "\0.eh_frame_hdr\0"s + std::string(name) + '\0';
  const auto name_offset = static_cast<uint32_t>(names.size() - name.size() - 1);
  std::array<SectionHeader, 4> sections{};
  ByteBuffer image(sizeof(FileHeader) + sizeof sections);
  const auto append = [&](uint32_t name_at, uint32_t type, ElfAddress address, Bytes bytes) {
    ByteWriter(image).bytes(bytes);
    return SectionHeader{.sh_name = name_at,
                         .sh_type = type,
                         .sh_addr = static_cast<Word>(address.value),
                         .sh_offset = static_cast<Word>(image.size() - bytes.size()),
                         .sh_size = static_cast<Word>(bytes.size())};
  };
  sections[kNamesSection] = append(0, SHT_STRTAB, {}, as_bytes(names));
  sections[kSearchTableSection] = append(search_table.bytes.empty() ? 0 : 1, SHT_PROGBITS,
                                         search_table.address, search_table.bytes);
  sections[kFramesSection] = append(name_offset, SHT_PROGBITS, frames.address, frames.bytes);
  ByteWriter(image).patch(sizeof(FileHeader), sections);
  ByteWriter(image).patch(0, FileHeader{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3,
                                                    sizeof(Word) == 4 ? ELFCLASS32 : ELFCLASS64,
                                                    ELFDATA2LSB, EV_CURRENT},
                                        .e_type = ET_DYN,
                                        .e_machine = machine,
                                        .e_version = EV_CURRENT,
                                        .e_shoff = sizeof(FileHeader),
                                        .e_shentsize = sizeof(SectionHeader),
                                        .e_shnum = sections.size(),
                                        .e_shstrndx = kNamesSection});
  return image;
}

// A few hundred rules serve a whole program.
class RulePool {
 public:
  const FrameRule* keep(std::optional<FrameRule> rule) {
    return rule ? &*rules_.insert(*std::move(rule)).first : nullptr;
  }

 private:
  struct Hash {
    size_t operator()(const FrameRule& rule) const {
      uint64_t hash = hash_of(rule.cfa_register, rule.cfa_offset, rule.forgotten);
      const auto mix = [&hash](const Expression& expression) {
        for (const Operation& it : expression)
          hash = hash_of(hash, it.code, it.register_number, it.operand);
      };
      for (const auto [number, offset] : rule.saved) hash = hash_of(hash, number, offset);
      for (const FrameRule::Computed& computed : rule.computed) {
        hash = hash_of(hash, computed.number, computed.is_value);
        mix(computed.expression);
      }
      mix(rule.cfa_expression);
      return hash;
    }
  };

  absl::node_hash_set<FrameRule, Hash> rules_;
};

// One section of call frame information, as libdw reads it. For one thread at a time.
class CfiTable {
 public:
  // `frames` is the .eh_frame of `program`, or a .debug_frame. It may be empty.
  CfiTable(const ProgramSections& program, const SectionCopy& frames, bool is_eh_frame) {
    const ShortageWatch watch;
    if (frames.bytes.empty()) return;
    const SectionCopy search_table = is_eh_frame ? program.section(".eh_frame_hdr") : SectionCopy();
    const auto wrap = program.word_size == 4 ? wrap_sections<Elf32_Ehdr, Elf32_Shdr>
                                             : wrap_sections<Elf64_Ehdr, Elf64_Shdr>;
    image_ =
        wrap(program.machine, is_eh_frame ? ".eh_frame" : ".debug_frame", frames, search_table);
    // libelf wants this once, and stores it without a lock.
    [[maybe_unused]] static const unsigned kVersion = elf_version(EV_CURRENT);
    elf_.reset(elf_memory(reinterpret_cast<char*>(image_.data()), image_.size()));

    // The data of a file in memory are its very bytes, so libdw sees what is limited here.
    const auto data_of = [&](size_t section) {
      return elf_rawdata(elf_getscn(elf_.get(), section), nullptr);
    };
    Elf_Data* const entries = data_of(kFramesSection);
    if (entries == nullptr) return;
    const std::vector<bool> starts = limit_entries(elf_.get(), *entries, is_eh_frame);
    if (Elf_Data* const header = data_of(kSearchTableSection))
      limit_search_table(*header, search_table.address - frames.address, starts);
    if (is_eh_frame) {
      eh_frame_.reset(dwarf_getcfi_elf(elf_.get()));
    } else {
      dwarf_.reset(dwarf_begin_elf(elf_.get(), DWARF_C_READ, nullptr));
    }
    table_ = is_eh_frame ? eh_frame_.get() : dwarf_getcfi(dwarf_.get());
  }

  const FrameRule* rule_at(ElfAddress address, const X86Registers::Abi& abi, RulePool& rules) {
    const auto known = rows_.upper_bound(address.value);
    if (known != rows_.end() && known->second.start <= address.value) return known->second.rule;

    const ShortageWatch watch;
    Dwarf_Frame* found = nullptr;
    if (dwarf_cfi_addrframe(table_, address.value, &found) != 0) return nullptr;
    const CHandle<Dwarf_Frame, std::free> row(found);
    FrameRule rule{.word_size = abi.word_size};
    rule.kind = read_row(row.get(), abi, rule);
    const FrameRule* const kept = rules.keep(std::move(rule));
    Dwarf_Addr end = 0;
    dwarf_frame_info(row.get(), nullptr, &end, nullptr);
    if (end > address.value) rows_[end] = {address.value, kept};
    return kept;
  }

 private:
  // After DW_CFA_restore_state, libdw gives the start of the row that was remembered. So a row is
  // trusted only from the lowest address that it was found for.
  struct Row {
    uint64_t start = 0;
    const FrameRule* rule = nullptr;
  };

  absl::btree_map<uint64_t, Row> rows_;  // by their end
  ByteBuffer image_;
  CHandle<Elf, elf_end> elf_;
  CHandle<Dwarf, dwarf_end> dwarf_;  // owns the table of .debug_frame
  CHandle<Dwarf_CFI, dwarf_cfi_end> eh_frame_;
  Dwarf_CFI* table_ = nullptr;
};

}  // namespace

class CallFrameInfo::Implementation {
 public:
  explicit Implementation(const ProgramSections& program) : program_(program) {}

  const FrameRule* rule_at(FileOffset offset, FramePlace place) {
    std::unique_lock lock(mutex_, std::defer_lock);
    lock_eagerly(lock);
    const std::optional<ElfAddress> address = program_.address_of(offset);
    const X86Registers::Abi* const abi = x86_abi_of(program_);
    if (!address || abi == nullptr) return nullptr;

    if (!eh_frame_) eh_frame_.emplace(program_, program_.section(".eh_frame"), true);
    if (const FrameRule* const rule = eh_frame_->rule_at(*address, *abi, rules_)) return rule;
    const auto [found, added] = beyond_eh_frame_.try_emplace({offset.value, place});
    if (added) found->second = find_elsewhere(*address, *abi, place);
    return found->second;
  }

 private:
  // The cheapest table comes first: the last may have to search for a file.
  const FrameRule* find_elsewhere(ElfAddress address, const X86Registers::Abi& abi,
                                  FramePlace place) {
    if (!debug_frame_) debug_frame_.emplace(program_, program_.section(".debug_frame"), false);
    if (const FrameRule* const rule = debug_frame_->rule_at(address, abi, rules_)) return rule;
    if (const FrameRule* const rule = rules_.keep(stubs_.get().rule_at(address, abi))) return rule;
    if (!separate_frame_) separate_frame_.emplace(program_, program_.separate_debug_frame(), false);
    if (const FrameRule* const rule = separate_frame_->rule_at(address, abi, rules_)) return rule;
    return abi.word_size == 8 ? rules_.keep(code_rules_.rule_at(address, place)) : nullptr;
  }

  const ProgramSections& program_;
  std::mutex mutex_;
  std::optional<CfiTable> eh_frame_;
  std::optional<CfiTable> debug_frame_;
  std::optional<CfiTable> separate_frame_;  // the .debug_frame of its debug file
  Lazy<X86Stubs> stubs_{[this] { return X86Stubs(program_); }};
  X86CodeRules code_rules_{program_};
  RulePool rules_;
  absl::flat_hash_map<std::pair<uint64_t, FramePlace>, const FrameRule*> beyond_eh_frame_;
};

CallFrameInfo::CallFrameInfo(ProgramSections program)
    : program_(std::move(program)), implementation_(std::make_unique<Implementation>(program_)) {}

CallFrameInfo::~CallFrameInfo() = default;

const FrameRule* CallFrameInfo::rule_at(FileOffset offset, FramePlace place) const {
  return implementation_->rule_at(offset, place);
}

}  // namespace kvmprof::unwind
