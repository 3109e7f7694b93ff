#include "cfi/cfi_table.h"

#include <dwarf.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <utility>

#include "cfi/cfi_limits.h"

namespace kvmprof::unwind {
namespace {

using Operations = std::span<const Dwarf_Op>;

// The longest in real code, that of a PLT, has nine.
constexpr size_t kMaxOperations = 64;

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

// With two sections of a name, libdw might read the one that was not looked over.
const symbols::ElfSection* only_section(const symbols::ElfFile& file, std::string_view part) {
  const auto fits = [&](const symbols::ElfSection& section) {
    return section.name.find(part) != std::string_view::npos;
  };
  if (std::ranges::count_if(file.sections(), fits) != 1) return nullptr;
  return &*std::ranges::find_if(file.sections(), fits);
}

// `read` has to be the call that libdw uses for that section, since each has a buffer of its own.
Elf_Data* data_of(const symbols::ElfFile& file, const symbols::ElfSection& section,
                  decltype(elf_rawdata) read) {
  Elf_Data* const data = read(elf_getscn(file.handle(), section.index), nullptr);
  return data != nullptr && data->d_buf != nullptr ? data : nullptr;
}

}  // namespace

CfiTable CfiTable::eh_frame(const symbols::ElfFile* file) {
  CfiTable table;
  const symbols::ElfSection* const frames = file != nullptr ? file->section(".eh_frame") : nullptr;
  if (frames == nullptr) return table;
  table.own_file_ = file->reopen();
  if (!table.own_file_) return table;
  const symbols::ElfFile& own = *table.own_file_;
  Elf_Data* const entries = data_of(own, *frames, elf_rawdata);
  if (entries == nullptr) return table;

  const std::vector<bool> starts = limit_entries(own.handle(), *entries, true);
  for (const symbols::ElfSection& section : own.sections()) {
    if (section.name != ".eh_frame_hdr") continue;
    if (Elf_Data* const header = data_of(own, section, elf_rawdata)) {
      limit_search_table(*header, section.address - frames->address, starts);
    }
  }
  table.eh_frame_.reset(dwarf_getcfi_elf(own.handle()));
  table.table_ = table.eh_frame_.get();
  return table;
}

CfiTable CfiTable::debug_frame(const symbols::ElfFile* file) {
  CfiTable table;
  // libdw reads and expands all debug sections at once, so it is asked only if this one is there.
  const symbols::ElfSection* const frames =
      file != nullptr ? only_section(*file, "debug_frame") : nullptr;
  if (frames == nullptr) return table;
  table.own_file_ = file->reopen();
  if (!table.own_file_) return table;
  const symbols::ElfFile& own = *table.own_file_;
  table.dwarf_.reset(dwarf_begin_elf(own.handle(), DWARF_C_READ, nullptr));
  Elf_Data* const entries = data_of(own, *frames, elf_getdata);
  if (entries == nullptr) return table;
  limit_entries(own.handle(), *entries, false);
  table.table_ = dwarf_getcfi(table.dwarf_.get());
  return table;
}

std::optional<FrameRule> CfiTable::rule_at(ElfAddress address, const X86Registers::Abi& abi) const {
  Dwarf_Frame* found = nullptr;
  if (dwarf_cfi_addrframe(table_, address.value, &found) != 0) return std::nullopt;
  const CHandle<Dwarf_Frame, std::free> row(found);
  FrameRule rule{.word_size = abi.word_size};
  rule.kind = read_row(row.get(), abi, rule);
  return rule;
}

}  // namespace kvmprof::unwind
