#include "kvmprof/output/columns.h"

#include "kvmprof/base/text.h"

namespace kvmprof {
namespace {

constexpr size_t kPercentWidth = 8;
constexpr size_t kCountWidth = 12;
constexpr size_t kAddressDigits = 16;

char level_of(CpuMode mode) { return std::string_view("Hk.Hgu")[static_cast<size_t>(mode)]; }

std::string_view dso_text(Name dso) { return dso ? std::string_view(*dso) : "[unknown]"; }

void print_percent(uint64_t part, uint64_t whole, TextBuffer& out) {
  out.print("{:7.2f}%", percent(part, whole));
}

// A group has a figure for each of its events under one heading.
template <typename PrintShare>
Column figure_column(std::string_view heading, size_t width, const Table& table,
                     PrintShare print_share) {
  return {.heading = std::string(heading),
          .width = width * table.events.size(),
          .alignment = Column::Alignment::Right,
          .print = [&table, print_share](const Row& row, TextBuffer& out) {
            for (size_t member = 0; member < row.shares.size(); ++member) {
              print_share(row.shares[member], table.totals[member], out);
            }
          }};
}

void print_thread(int32_t id, Name comm, TextBuffer& out) {
  out.signed_decimal(id, 7);
  out.put(':');
  out.put(*comm);
}

void print_symbol(FunctionId id, Symbolizer& symbolizer, TextBuffer& out) {
  const Function& function = symbolizer.function(id);
  out.put('[');
  out.put(level_of(function.mode));
  out.put("] ");
  if (function.symbol.empty()) {
    if (function.start != 0) out.put("0x");
    return out.hex(function.start, kAddressDigits, '0');
  }
  print_call({id}, CallGraphSettings::Key::Function, symbolizer, out);
}

void print_source_line(const Location& location, Symbolizer& symbolizer, TextBuffer& out) {
  const auto [file, line_or_offset] = location.position;
  if (file) return out.print("{}:{}", *file, line_or_offset);
  const Function& function = symbolizer.function(location.function);
  if (function.symbol.empty()) return out.print("{}[{:x}]", dso_text(function.dso), function.start);
  out.print("{}+{}", symbolizer.name(location.function), line_or_offset);
}

void print_key(SortKey key, const Row& row, Symbolizer& symbolizer, TextBuffer& out) {
  const Origin& origin = row.origin;
  switch (key) {
    case SortKey::Vm:
      return out.put(machine_label(origin.vm));
    case SortKey::Vcpu:
      return origin.vcpu < 0 ? out.put('-') : out.signed_decimal(origin.vcpu);
    case SortKey::Comm:
      return out.put(*origin.comm);
    case SortKey::Pid:
    case SortKey::Tid:
      return print_thread(origin.tid, origin.comm, out);
    case SortKey::Tgid:
      return print_thread(origin.pid, origin.comm, out);
    case SortKey::Cpu:
      return out.print("{}{:03}", origin.cpu < 0 ? "-" : "", std::abs(int64_t{origin.cpu}));
    case SortKey::Dso:
      return out.put(dso_text(row.location.dso));
    case SortKey::Symbol:
      return print_symbol(row.location.function, symbolizer, out);
    case SortKey::Srcline:
      return print_source_line(row.location, symbolizer, out);
    case SortKey::Srcfile:
      return out.put(row.location.file ? std::string_view(*row.location.file) : "");
  }
}

// perf makes room only for the names that threads end with, and cuts passing ones to fit.
Column comm_column(const Table& table, const CommHistory& history) {
  Column column{.heading = std::string(heading_of(SortKey::Comm))};
  column.width = column.heading.size();
  for (const Row& row : table.rows) {
    if (!row.origin.vm && history.was_passing(row.origin.comm)) continue;
    column.width = std::max(column.width, row.origin.comm->size());
  }
  column.print = [width = column.width](const Row& row, TextBuffer& out) {
    out.put(printable(std::string_view(*row.origin.comm).substr(0, width)));
  };
  return column;
}

Column key_column(SortKey key, const Table& table, Symbolizer& symbolizer) {
  Column column{.heading = std::string(heading_of(key)),
                .width = heading_of(key).size(),
                .ragged = key == SortKey::Symbol,
                .print = [key, &symbolizer](const Row& row, TextBuffer& out) {
                  print_key(key, row, symbolizer, out);
                }};
  TextBuffer cell;
  for (const Row& row : table.rows) {
    cell.clear();
    column.print(row, cell);
    const bool unknown_dso = key == SortKey::Dso && !row.location.dso;
    column.width = std::max(column.width, unknown_dso ? kAddressDigits : cell.size());
  }
  return column;
}

}  // namespace

std::vector<Column> make_columns(const Table& table, const ColumnSettings& settings,
                                 Session& session) {
  using Share = Row::Share;
  std::vector<Column> columns;
  if (settings.children) {
    columns.push_back(figure_column("Children", kPercentWidth, table,
                                    [](const Share& share, const Tally& total, TextBuffer& out) {
                                      print_percent(share.with_children, total.period, out);
                                    }));
  }
  columns.push_back(figure_column(settings.children ? "Self" : "Overhead", kPercentWidth, table,
                                  [](const Share& share, const Tally& total, TextBuffer& out) {
                                    print_percent(share.self.period, total.period, out);
                                  }));
  if (settings.sample_counts) {
    columns.push_back(figure_column("Samples", kCountWidth, table,
                                    [](const Share& share, const Tally&, TextBuffer& out) {
                                      out.decimal(share.self.samples, kCountWidth);
                                    }));
  }
  for (const SortKey key : settings.keys) {
    columns.push_back(key == SortKey::Comm ? comm_column(table, session.comm_history())
                                           : key_column(key, table, session.symbolizer()));
  }
  return columns;
}

void print_cells(const Row& row, const std::vector<Column>& columns, TextBuffer& out) {
  for (const Column& column : columns) {
    out.put("  ");
    const size_t start = out.size();
    column.print(row, out);
    if (column.ragged && &column == &columns.back()) break;
    out.repeat(' ', column.width - std::min(column.width, out.size() - start));
  }
}

void print_call(const Call& call, CallGraphSettings::Key key, Symbolizer& symbolizer,
                TextBuffer& out) {
  const Function& function = symbolizer.function(call.function);
  if (function.symbol.empty()) {
    if (function.start != 0) out.put("0x");
    return out.hex(function.start);
  }
  out.put(symbolizer.name(call.function));
  if (key != CallGraphSettings::Key::Function) {
    const auto [file, line_or_offset] = call.position;
    file ? out.print(" {}:{}", *file, line_or_offset) : out.print(" +{}", line_or_offset);
  }
  if (function.inlined) out.put(" (inlined)");
}

}  // namespace kvmprof
