// The sort keys of `report -b`.
#include "kvmprof/resolve/store/dso.h"

#include "details/rare_keys.h"

namespace kvmprof::analysis {
namespace {

using BranchEnd = resolve::MappedAddress resolve::ResolvedBranch::*;
constexpr BranchEnd kFrom = &resolve::ResolvedBranch::source;
constexpr BranchEnd kTo = &resolve::ResolvedBranch::target;

const Dimension& dso_key() { return dimensions::kDso; }
const Dimension& symbol_key() { return dimensions::kSymbol; }
const Dimension& line_key() { return dimensions::kSrcline; }

template <BranchEnd End, const Dimension& (*OfCode)()>
uint64_t locate_end(const Specimen& it) {
  const auto& branch = it.particulars.branch;
  return branch ? SampleKey::id_of(it.examiner.locate(((*branch).*End).frame, OfCode())) : 0;
}

template <const Dimension& (*OfCode)()>
void print_end(const Cell& cell, TextBuffer& out) {
  if (cell.id() == 0) return out.put("N/A");
  as_cell_of(OfCode(), cell, [&](const Cell& end) { OfCode().print(end, out); });
}

template <const Dimension& (*OfCode)()>
KeyValue value_of_end(const Cell& cell) {
  return cell.id() == 0 ? KeyValue() : as_cell_of(OfCode(), cell, OfCode().value);
}

Rank by_end_function(const Cell& cell) {
  if (cell.id() == 0) return {};
  const resolve::Function function =
      as_cell_of(symbol_key(), cell, [](const Cell& end) { return end.function(); });
  return {function.start, {}};
}

Rank named_end_first(const Cell& cell) {
  return cell.id() == 0 ? Rank()
                        : Rank(as_cell_of(symbol_key(), cell, symbol_key().ranks[0]).first, {});
}

template <size_t Criterion>
Rank by_end_line(const Cell& cell) {
  return cell.id() == 0 ? Rank() : as_cell_of(line_key(), cell, line_key().ranks[Criterion]);
}

// Unnamed code of two files may have one offset, so a rank needs the file as well.
Rank by_end_file(const Cell& cell) {
  if (cell.id() == 0) return {};
  return as_cell_of(symbol_key(), cell, [](const Cell& end) {
    return Rank(static_cast<uint64_t>(end.function().mode), dso_text(end.function().dso));
  });
}

template <BranchEnd End>
consteval Dimension end_symbol(std::string_view name, std::string_view heading) {
  return {.name = name,
          .heading = heading,
          .value = value_of_end<symbol_key>,
          .examine = locate_end<End, symbol_key>,
          .ranks = {named_end_first, by_end_function, by_end_file},
          .print = print_end<symbol_key>};
}

template <BranchEnd End>
consteval Dimension end_line(std::string_view name, std::string_view heading) {
  return {.name = name,
          .heading = heading,
          .value = value_of_end<line_key>,
          .examine = locate_end<End, line_key>,
          .ranks = {by_end_line<0>, by_end_line<1>, by_end_line<2>, by_end_line<3>},
          .print = print_end<line_key>};
}

// The id of an address is its frame plus one.
resolve::Frame frame_in(const Cell& cell) {
  if (cell.id() == 0) return {};
  return cell.store.stacks().frames[static_cast<resolve::FrameId>(cell.id() - 1)];
}

void print_end_address(const Cell& cell, TextBuffer& out) {
  if (cell.id() == 0) return out.put("N/A");
  resolve::Symbolizer& symbolizer = cell.store.symbolizer();
  const auto [function, offset] = symbolizer.site(static_cast<resolve::FrameId>(cell.id() - 1));
  out.put(describe_address(label_of(frame_in(cell).mode).tag, symbolizer.name(function),
                           offset == 0 ? std::nullopt : std::optional(offset),
                           symbolizer.function(function).start));
}

template <BranchEnd End>
consteval Dimension end_address(std::string_view name, std::string_view heading) {
  return {.name = name,
          .heading = heading,
          .value = value_as_place,
          .examine = [](const Specimen& it) -> uint64_t {
            const auto& branch = it.particulars.branch;
            return branch ? index_of(((*branch).*End).frame) + 1 : 0;
          },
          .ranks = {[](const Cell& cell) {
                      const resolve::Dso* const dso = frame_in(cell).dso;
                      return dso ? Rank(0, *dso->description().short_name) : Rank(1, {});
                    },
                    [](const Cell& cell) { return Rank(~frame_in(cell).dso_offset, {}); }},
          .falls = true,
          .print = print_end_address};
}

perfdata::BranchFlags flags_of(const Specimen& it) {
  return it.particulars.branch ? it.particulars.branch->flags : perfdata::BranchFlags();
}

constexpr auto kBranchDimensions = only_for(
    Counted::Branches,
    std::to_array<Dimension>({
        other_dso({.name = "dso_from",
                   .heading = "Source Shared Object",
                   .examine = locate_end<kFrom, dso_key>}),
        other_dso({.name = "dso_to",
                   .heading = "Target Shared Object",
                   .examine = locate_end<kTo, dso_key>}),
        end_symbol<kFrom>("symbol_from", "Source Symbol"),
        end_symbol<kTo>("symbol_to", "Target Symbol"),

        {.name = "mispredict",
         .heading = "Branch Mispredicted",
         .value = [](auto& cell) { return cell.id() == 0 ? KeyValue() : KeyValue(cell.id() == 2); },
         .examine = [](const Specimen& it) -> uint64_t {
           return flags_of(it).predicted() ? 1 : flags_of(it).mispredicted() ? 2 : 0;
         },
         .print = [](auto& cell,
                     auto& out) { out.put(cell.id() == 0   ? "N/A"
                                          : cell.id() == 1 ? "N"
                                                           : "Y"); }},

        {.name = "in_tx",
         .heading = "Branch in transaction",
         .value = value_as_flag,
         .examine = [](const Specimen& it) -> uint64_t {
           return flags_of(it).in_transaction() ? 1 : 0;
         },
         .print = [](auto& cell, auto& out) { out.put(cell.id() == 0 ? '.' : 'T'); }},

        {.name = "abort",
         .heading = "Transaction abort",
         .value = value_as_flag,
         .examine = [](const Specimen& it) -> uint64_t { return flags_of(it).aborted() ? 1 : 0; },
         .print = [](auto& cell, auto& out) { out.put(cell.id() == 0 ? '.' : 'A'); }},

        {.name = "cycles",
         .heading = "Basic Block Cycles",
         .value = value_as_nonzero_id,
         .examine = [](const Specimen& it) { return flags_of(it).cycles(); },
         .falls = true,
         .print = [](auto& cell,
                     auto& out) { cell.id() == 0 ? out.put('-') : out.decimal(cell.id()); }},

        end_line<kFrom>("srcline_from", "From Source:Line"),
        end_line<kTo>("srcline_to", "To Source:Line"),
        end_address<kFrom>("addr_from", "Source Address"),
        end_address<kTo>("addr_to", "Target Address"),
    }));

}  // namespace

std::span<const Dimension> branch_dimensions() { return kBranchDimensions; }

}  // namespace kvmprof::analysis
