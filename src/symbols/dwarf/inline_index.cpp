#include "dwarf/inline_index.h"

#include <dwarf.h>

#include <optional>
#include <string_view>
#include <utility>

#include "dwarf/dwarf_attributes.h"

namespace kvmprof::symbols {
namespace {

constexpr int kMaxDepth = 512;

// libdw 0.188 looks for the target of a reference into a supplementary file in the wrong file.
bool move_to_origin(Dwarf_Die& die) {
  Dwarf_Attribute reference;
  if (dwarf_attr(&die, DW_AT_abstract_origin, &reference) == nullptr &&
      dwarf_attr(&die, DW_AT_specification, &reference) == nullptr) {
    return false;
  }
  if (reference.form != DW_FORM_ref_sup4 && reference.form != DW_FORM_ref_sup8) {
    return dwarf_formref_die(&reference, &die) != nullptr;
  }
  const std::optional<uint64_t> offset = written_number(reference);
  return offset && dwarf_offdie(dwarf_getalt(dwarf_cu_getdwarf(die.cu)), *offset, &die) != nullptr;
}

// The attribute is seldom in the entry itself, but in its abstract origin or specification.
std::string_view function_name(Dwarf_Die die) {
  constexpr int kMaxOrigins = 16;
  const auto text_of = [&](unsigned name) {
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr(&die, name, &attribute));
  };
  const char* plain = nullptr;
  for (int origins = 0; origins < kMaxOrigins; ++origins) {
    for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name}) {
      if (const char* const linkage = text_of(name)) return linkage;
    }
    if (plain == nullptr) plain = text_of(DW_AT_name);
    if (!move_to_origin(die)) break;
  }
  return plain != nullptr ? plain : "";
}

bool read_number(Dwarf_Die& die, unsigned name, Dwarf_Word& number) {
  Dwarf_Attribute attribute;
  return dwarf_formudata(dwarf_attr(&die, name, &attribute), &number) == 0;
}

SourceLine call_site_of(Dwarf_Die& die, const LineTable& lines) {
  Dwarf_Word index = 0;
  const char* const file = read_number(die, DW_AT_call_file, index) ? lines.file(index) : nullptr;
  if (file == nullptr) return {};
  Dwarf_Word line = 0;
  read_number(die, DW_AT_call_line, line);
  return {.file = file, .line = static_cast<uint32_t>(line)};
}

}  // namespace

class InlineIndex::Walk {
 public:
  Walk(DwarfFile& file, InlineIndex& index) : file_(file), index_(index) {}

  void run(Dwarf_Die& unit) && {
    visit_children(unit, kNoCaller, 0);
    index_.innermost_ = RangeIndex(std::move(kept_));
    index_.dropped_ = RangeIndex(std::move(dropped_));
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): no deeper than kMaxDepth
  void visit_children(Dwarf_Die& parent, size_t caller, int depth) {
    Dwarf_Die die;
    if (depth == kMaxDepth || dwarf_child(&parent, &die) != 0) return;
    do {
      // A damaged DW_AT_sibling can lead back among the children.
      if (dwarf_dieoffset(&die) <= reached_) return;
      reached_ = dwarf_dieoffset(&die);
      if (const auto scope = enter(die, caller)) visit_children(die, *scope, depth + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
  }

  // The caller of what is inlined among the children, or nothing when they can hold no code.
  std::optional<size_t> enter(Dwarf_Die& die, size_t caller) {
    switch (dwarf_tag(&die)) {
      case DW_TAG_subprogram:
        // Even a function without code may hold a lambda's class, and that a function with code.
        return add_ranges(die) ? add_scope(die, kNoCaller) : kNoCaller;
      case DW_TAG_inlined_subroutine:
        if (caller == kNoCaller) return std::nullopt;
        // One whose own ranges are empty still is the caller of its children.
        add_ranges(die);
        return add_scope(die, caller);
      case DW_TAG_lexical_block:
      case DW_TAG_try_block:
      case DW_TAG_catch_block:
        return caller;
      case DW_TAG_namespace:
      case DW_TAG_module:
      case DW_TAG_class_type:
      case DW_TAG_structure_type:
      case DW_TAG_union_type:
      case DW_TAG_enumeration_type:
        return kNoCaller;
      default:
        return std::nullopt;
    }
  }

  // The DIE's ranges go to the scope that is added next. False when they hold no code.
  bool add_ranges(Dwarf_Die& die) {
    const size_t count = kept_.size();
    for (const AddressRange range : file_.ranges_of(die, index_.split_.get())) {
      (file_.is_code(range.start) ? kept_ : dropped_).push_back({range, index_.scopes_.size()});
    }
    return kept_.size() > count;
  }

  size_t add_scope(Dwarf_Die& die, size_t caller) {
    index_.scopes_.push_back({dwarf_dieoffset(&die), caller});
    return index_.scopes_.size() - 1;
  }

  DwarfFile& file_;
  InlineIndex& index_;
  std::vector<RangeIndex::Entry> kept_;
  std::vector<RangeIndex::Entry> dropped_;
  Dwarf_Off reached_ = 0;
};

InlineIndex::InlineIndex(DwarfFile& file, Dwarf_Die unit)
    : file_(file), unit_(unit), split_(file.split_unit_of(unit)) {
  Dwarf_Die contents = split_ ? split_->root() : unit;
  dwarf_ = dwarf_cu_getdwarf(contents.cu);
  Walk(file, *this).run(contents);
}

std::vector<InlinedCall> InlineIndex::calls_at(uint64_t address, CallSites call_sites) const {
  std::vector<InlinedCall> calls;
  const std::optional<uint64_t> innermost = innermost_.find(address);
  if (!innermost) return calls;
  for (Scope scope = scopes_[*innermost]; scope.caller != kNoCaller;
       scope = scopes_[scope.caller]) {
    Dwarf_Die die;
    if (dwarf_offdie(dwarf_, scope.entry, &die) == nullptr) return {};
    const std::string_view name = function_name(die);
    if (name.empty()) return {};
    calls.push_back({name, call_sites == CallSites::Read ? call_site_of(die, file_.lines_of(unit_))
                                                         : SourceLine()});
  }
  return calls;
}

}  // namespace kvmprof::symbols
