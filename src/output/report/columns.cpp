#include "kvmprof/output/report/columns.h"

#include "kvmprof/base/text.h"
#include "kvmprof/output/report/share_color.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {
namespace {

constexpr size_t kPercentWidth = 8;
constexpr size_t kCountWidth = 12;
constexpr size_t kAddressDigits = 16;

char level_of(perfdata::CpuMode mode) {
  return std::string_view("Hk.Hgu")[static_cast<size_t>(mode)];
}

std::string_view dso_text(Name dso) { return dso ? std::string_view(*dso) : "[unknown]"; }

// A group has a figure for each of its events under one heading.
Column figure_column(analysis::SortKey key, size_t width, const analysis::Table& table,
                     const ColumnSettings& settings) {
  const bool is_count = key == analysis::SortKey::Samples || key == analysis::SortKey::Period;
  const bool is_self = key == analysis::SortKey::Overhead &&
                       analysis::has(settings.columns, analysis::SortKey::OverheadChildren);
  const std::string_view heading = is_self ? "Self" : analysis::heading_of(key);
  if (width == 0) width = is_count ? kCountWidth : std::max(kPercentWidth, heading.size());
  const size_t digits =
      settings.separator.empty() ? width - std::min<size_t>(width, is_count ? 1 : 2) : 0;
  // Only a cell that fills its column may have colour, since padding counts bytes.
  const bool colored = settings.colored && !is_count && settings.separator.empty();
  const auto print = [&table, key, is_count, digits, colored](const analysis::Row& row,
                                                              TextBuffer& out) {
    for (size_t member = 0; member < row.shares.size(); ++member) {
      const uint64_t figure = row.shares[member].figure(key);
      const double share = percent(figure, table.totals[member].period);
      const ShareColor color(share, colored, out);
      out.put(' ');
      is_count ? out.decimal(figure, digits)
               : out.print("{:{}.2f}%", share, std::max<size_t>(digits, 1));
    }
  };
  return {key,  std::string(heading), width * table.events.size(), Column::Alignment::Right, false,
          print};
}

// A vCPU's thread runs all the tasks of its guest in turn, so it goes by the name of none.
void print_thread(int32_t id, const analysis::SampleKey& origin, TextBuffer& out) {
  out.signed_decimal(id, 7);
  out.put(':');
  origin.vm ? out.print(":{}", id) : out.put(*origin.comm);
}

void print_if_known(int32_t number, TextBuffer& out) {
  number < 0 ? out.put('-') : out.signed_decimal(number);
}

void print_symbol(resolve::FunctionId id, resolve::Symbolizer& symbolizer, TextBuffer& out) {
  const resolve::Function& function = symbolizer.function(id);
  out.put('[');
  out.put(level_of(function.mode));
  out.put("] ");
  if (function.symbol.empty()) {
    if (function.start != 0) out.put("0x");
    return out.hex(function.start, kAddressDigits, '0');
  }
  print_call({id}, analysis::CallGraphSettings::Key::Function, symbolizer, out);
}

// An address in the symbol, and perf's letter for where the name came from.
void print_provenance(const resolve::Frame& frame, bool named, TextBuffer& out) {
  char source = '!';
  if (named)
    source = std::string_view(
        perfdata::is_guest(frame.mode) ? "djgG!" : "djkK!")[index_of(frame.dso->kind())];
  out.print("{:<#18x} {} ", frame.dso_offset, source);
}

void print_source_line(const analysis::Location& location, resolve::Symbolizer& symbolizer,
                       TextBuffer& out) {
  const auto [file, line_or_offset] = location.position;
  if (file) return out.print("{}:{}", *file, line_or_offset);
  const resolve::Function& function = symbolizer.function(location.function);
  if (function.symbol.empty()) return out.print("{}[{:x}]", dso_text(function.dso), function.start);
  out.print("{}+{}", symbolizer.name(location.function), line_or_offset);
}

void print_key(analysis::SortKey key, const analysis::Row& row, const ColumnSettings& settings,
               resolve::SymbolStore& store, TextBuffer& out) {
  resolve::Symbolizer& symbolizer = store.symbolizer();
  const analysis::SampleKey& origin = *row.origin;
  switch (key) {
    case analysis::SortKey::Vm:
      return out.put(resolve::machine_label(origin.vm));
    case analysis::SortKey::Vcpu:
      return print_if_known(origin.vcpu, out);
    case analysis::SortKey::GuestPid:
      return print_if_known(origin.guest_pid, out);
    case analysis::SortKey::GuestTid:
      return print_if_known(origin.guest_tid, out);
    case analysis::SortKey::Comm:
      return out.put(*origin.comm);
    case analysis::SortKey::Pid:
    case analysis::SortKey::Tid:
      return print_thread(origin.tid, origin, out);
    case analysis::SortKey::Tgid:
      return print_thread(origin.pid, origin, out);
    case analysis::SortKey::Cpu:
      return out.print("{}{:03}", origin.cpu < 0 ? "-" : "", std::abs(int64_t{origin.cpu}));
    case analysis::SortKey::Dso:
      return out.put(dso_text(row.location->dso));
    case analysis::SortKey::Time:
      return print_time(origin.time, settings.nanoseconds, out);
    case analysis::SortKey::Parent:
      return out.put(origin.parent.empty() ? "[other]" : origin.parent);
    case analysis::SortKey::Symbol:
      if (settings.verbose) {
        const resolve::Frame& frame = store.stacks().frames[row.frame];
        print_provenance(frame, frame.dso && !symbolizer.name(row.location->function).empty(), out);
      }
      return print_symbol(row.location->function, symbolizer, out);
    case analysis::SortKey::Srcline:
      return print_source_line(*row.location, symbolizer, out);
    case analysis::SortKey::Srcfile:
      return out.put(row.location->file ? std::string_view(*row.location->file) : "");
    default:
      return;
  }
}

// perf makes room only for the names that threads end with, and cuts passing ones to fit.
size_t room_for(analysis::SortKey key, const analysis::Row& row, size_t text_size,
                const resolve::CommHistory& history) {
  if (key == analysis::SortKey::Comm && !row.origin->vm && history.was_passing(row.origin->comm))
    return 0;
  return key == analysis::SortKey::Dso && !row.location->dso ? kAddressDigits : text_size;
}

size_t widest_cell(analysis::SortKey key, std::span<const analysis::Row> rows,
                   const ColumnSettings& settings, resolve::SymbolStore& store) {
  TextBuffer cell;
  size_t width = 0;
  for (const analysis::Row& row : rows) {
    cell.clear();
    print_key(key, row, settings, store, cell);
    width = std::max({width, room_for(key, row, cell.size(), store.comm_history()),
                      widest_cell(key, row.below(), settings, store)});
  }
  return width;
}

Column key_column(analysis::SortKey key, size_t width, const analysis::Table& table,
                  const ColumnSettings& settings, resolve::SymbolStore& store) {
  const std::string_view heading = analysis::heading_of(key);
  const size_t least = key != analysis::SortKey::Time ? heading.size()
                       : settings.nanoseconds         ? 16
                                                      : 12;
  if (width == 0) width = std::max(least, widest_cell(key, table.rows, settings, store));
  const auto cell = std::make_shared<TextBuffer>();
  const auto print = [key, width, settings, &store, cell](const analysis::Row& row,
                                                            TextBuffer& out) {
    cell->clear();
    print_key(key, row, settings, store, *cell);
    // Cutting may split a character.
    cell->size() > width ? out.put(printable(cell->text().substr(0, width)))
                         : out.put(cell->text());
  };
  return {key,
          std::string(heading.substr(0, width)),
          width,
          Column::Alignment::Left,
          key == analysis::SortKey::Symbol,
          print};
}

// A separator must not turn up inside a cell.
void print_separated_cell(const analysis::Row& row, const Column& column,
                          std::string_view separator, TextBuffer& out) {
  TextBuffer cell;
  column.print(row, cell);
  for (std::string_view rest = cell.text(); !rest.empty();) {
    const bool is_separator = !analysis::is_figure(column.key) && consume_prefix(rest, separator);
    out.put(is_separator ? '.' : rest.front());
    if (!is_separator) rest.remove_prefix(1);
  }
}

}  // namespace

std::vector<Column> make_columns(const analysis::Table& table, const ColumnSettings& settings,
                                 resolve::SymbolStore& store) {
  std::vector<Column> columns;
  for (const analysis::SortKey key : settings.columns) {
    const size_t width =
        columns.size() < settings.widths.size() ? settings.widths[columns.size()] : 0;
    columns.push_back(analysis::is_figure(key) ? figure_column(key, width, table, settings)
                                               : key_column(key, width, table, settings, store));
  }
  return columns;
}

void print_cells(const analysis::Row& row, std::span<const Column> columns, TextBuffer& out,
                 std::string_view separator) {
  for (const Column& column : columns) {
    if (separator.empty()) {
      out.put("  ");
    } else if (&column != &columns.front()) {
      out.put(separator);
    }
    const size_t start = out.size();
    separator.empty() ? column.print(row, out) : print_separated_cell(row, column, separator, out);
    if (column.ragged && &column == &columns.back()) break;
    out.repeat(' ', column.width - std::min(column.width, out.size() - start));
  }
}

void print_time(uint64_t time, bool nanoseconds, TextBuffer& out, size_t seconds_width) {
  constexpr uint64_t kSecond = 1'000'000'000;
  out.decimal(time / kSecond, seconds_width);
  out.put('.');
  nanoseconds ? out.decimal(time % kSecond, 9, '0') : out.decimal(time % kSecond / 1000, 6, '0');
}

void print_call(const analysis::Call& call, analysis::CallGraphSettings::Key key,
                resolve::Symbolizer& symbolizer, TextBuffer& out) {
  const resolve::Function& function = symbolizer.function(call.function);
  if (function.symbol.empty()) {
    if (function.start != 0) out.put("0x");
    return out.hex(function.start);
  }
  out.put(symbolizer.name(call.function));
  if (key != analysis::CallGraphSettings::Key::Function) {
    const auto [file, line_or_offset] = call.position;
    file ? out.print(" {}:{}", *file, line_or_offset) : out.print(" +{}", line_or_offset);
  }
  if (function.inlined) out.put(" (inlined)");
}

void print_call_value(const analysis::Counts& tally, uint64_t whole,
                      analysis::CallGraphSettings::Value value, TextBuffer& out) {
  switch (value) {
    case analysis::CallGraphSettings::Value::Percent:
      return out.print("{:.2f}%", percent(tally.period, whole));
    case analysis::CallGraphSettings::Value::Period:
      return out.decimal(tally.period);
    case analysis::CallGraphSettings::Value::Count:
      return out.decimal(tally.samples);
  }
}

}  // namespace kvmprof::output
