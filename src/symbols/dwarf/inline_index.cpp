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
  enum class Reach : uint8_t { OuterFunctions, Everything };

  Walk(const InlineIndex& index, Reach reach)
      : file_(index.file_), split_(index.split_.get()), reach_(reach) {}

  // `start` is a unit or a function.
  Scopes from(Dwarf_Die start) && {
    visit_children(start, enter(start, kNoCaller).value_or(kNoCaller), 0);
    return {std::move(scopes_), RangeIndex(std::move(kept_)), RangeIndex(std::move(dropped_))};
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
    const int tag = dwarf_tag(&die);
    if (reach_ == Reach::OuterFunctions && tag != DW_TAG_namespace && tag != DW_TAG_module) {
      if (tag == DW_TAG_subprogram && add_ranges(die)) add_scope(die, kNoCaller);
      return std::nullopt;
    }
    switch (tag) {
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
    for (const AddressRange range : file_.ranges_of(die, split_)) {
      (file_.is_code(range.start) ? kept_ : dropped_).push_back({range, scopes_.size()});
    }
    return kept_.size() > count;
  }

  size_t add_scope(Dwarf_Die& die, size_t caller) {
    scopes_.push_back({dwarf_dieoffset(&die), caller});
    return scopes_.size() - 1;
  }

  DwarfFile& file_;
  const SplitUnit* split_;
  Reach reach_;
  std::vector<Scope> scopes_;
  std::vector<RangeIndex::Entry> kept_;
  std::vector<RangeIndex::Entry> dropped_;
  Dwarf_Off reached_ = 0;
};

InlineIndex::InlineIndex(DwarfFile& file, Dwarf_Die unit)
    : file_(file),
      unit_(unit),
      split_(file.split_unit_of(unit)),
      root_(split_ ? split_->root() : unit),
      dwarf_(dwarf_cu_getdwarf(root_.cu)),
      functions_(Walk(*this, Walk::Reach::OuterFunctions).from(root_)) {}

const InlineIndex::Scopes& InlineIndex::whole_unit() {
  if (!whole_unit_) whole_unit_ = Walk(*this, Walk::Reach::Everything).from(root_);
  return *whole_unit_;
}

const InlineIndex::Scopes& InlineIndex::scopes_around(uint64_t address) {
  const std::optional<uint64_t> function = functions_.innermost.find(address);
  if (!function) return whole_unit();  // it may lie in a class or in another function
  if (const auto known = by_function_.find(*function); known != by_function_.end())
    return known->second;
  Dwarf_Die die;
  if (dwarf_offdie(dwarf_, functions_.list[*function].entry, &die) == nullptr) return whole_unit();
  return by_function_.emplace(*function, Walk(*this, Walk::Reach::Everything).from(die))
      .first->second;
}

std::vector<InlinedCall> InlineIndex::calls_at(uint64_t address, CallSites call_sites) {
  std::vector<InlinedCall> calls;
  const Scopes& scopes = scopes_around(address);
  const std::optional<uint64_t> innermost = scopes.innermost.find(address);
  if (!innermost) return calls;
  for (Scope scope = scopes.list[*innermost]; scope.caller != kNoCaller;
       scope = scopes.list[scope.caller]) {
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
