// The tables of the dimensions that few reports use, and what their rows have in common.
#pragma once

#include <span>

#include "kvmprof/analysis/samples/mode_labels.h"

#include "details/examiner.h"
#include "table/key_values.h"

namespace kvmprof::analysis {

std::span<const Dimension> detail_dimensions();
std::span<const Dimension> branch_dimensions();
std::span<const Dimension> access_dimensions();

template <size_t Width>
size_t width_of(const CellStyle& /*style*/) {
  return Width;
}

// "[.] name+0x1f", or else the number. The offset is left out where it is none.
inline std::string describe_address(std::string_view tag, std::string_view name,
                                    std::optional<uint64_t> offset, uint64_t number) {
  if (name.empty()) return fmt::format("{}{}{:016x}", tag, number == 0 ? "" : "0x", number);
  return offset ? fmt::format("{}{}+{:#x}", tag, name, *offset) : fmt::format("{}{}", tag, name);
}

// For an id that is a text from Examiner::keep(). What follows a NUL only tells rows apart.
inline void print_kept_text(const Cell& cell, TextBuffer& out) {
  const Name text = std::bit_cast<Name>(cell.id());
  out.put(text ? text->c_str() : "N/A");
}

inline Rank by_kept_text(const Cell& cell) {
  return cell.id() == 0 ? Rank() : Rank(1, *std::bit_cast<Name>(cell.id()));
}

// For an id from Examiner::locate(): calls `use` with the cell that `of_code` would have there.
auto as_cell_of(const Dimension& of_code, const Cell& cell, auto use) {
  const Row row{.key = cell.row.key, .location = std::bit_cast<const Location*>(cell.id())};
  return use(Cell{row, of_code, cell.store, {}});
}

// A column of DSOs other than the sample's own.
consteval Dimension other_dso(Dimension row) {
  row.ranks = {[](const Cell& cell) {
    return cell.id() == 0 ? Rank() : as_cell_of(dimensions::kDso, cell, dimensions::kDso.ranks[0]);
  }};
  row.value = [](const Cell& cell) {
    return cell.id() == 0 ? KeyValue() : as_cell_of(dimensions::kDso, cell, dimensions::kDso.value);
  };
  row.falls = true;
  row.print = [](const Cell& cell, TextBuffer& out) {
    out.put(dso_text(cell.id() == 0 ? nullptr : std::bit_cast<const Location*>(cell.id())->dso));
  };
  row.room = [](const Cell& cell, size_t size) {
    if (cell.id() == 0) return size;
    return as_cell_of(dimensions::kDso, cell,
                      [size](const Cell& dso) { return dimensions::kDso.room(dso, size); });
  };
  return row;
}

// Rows that only a table of `counted` has. `diff` compares nothing but samples.
template <size_t Size>
consteval std::array<Dimension, Size> only_for(Counted counted, std::array<Dimension, Size> rows) {
  for (Dimension& row : rows) {
    row.counted = counted;
    row.in_diff = Dimension::InDiff::Refused;
  }
  return rows;
}

}  // namespace kvmprof::analysis
