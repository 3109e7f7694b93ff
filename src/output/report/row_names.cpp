#include "kvmprof/analysis/samples/stable_names.h"
#include "kvmprof/output/report/columns.h"
#include "kvmprof/output/report/difference_printer.h"

namespace kvmprof::output {
namespace {

std::string stable_name(analysis::SortKey key, const analysis::Row& row, std::string_view shown,
                        resolve::SymbolStore& store) {
  switch (key) {
    case analysis::SortKey::Vm:
      return std::string(analysis::stable_machine_label(row.origin->vm));
    case analysis::SortKey::Comm:  // `shown` may be cut
      return std::string(analysis::stable_comm(row.origin->comm, store));
    case analysis::SortKey::Dso:
      return std::string(row.location->dso ? analysis::stable_dso_name(row.location->dso, store) : shown);
    case analysis::SortKey::Symbol: {
      if (!store.symbolizer().function(row.location->function).symbol.empty()) return std::string(shown);
      const std::string_view level = shown.substr(0, shown.find(' '));
      return fmt::format("{} [unknown]", level);
    }
    case analysis::SortKey::Srcline:
      return std::string(row.location->position.file ? shown : "??:0");
    default:
      return std::string(shown);
  }
}

}  // namespace

analysis::NamedTable name_rows(const analysis::Table& table, const analysis::SortKeys& keys,
                               resolve::SymbolStore& store) {
  analysis::NamedTable named{.event = store.metadata().events[table.events.front()].name,
                             .total = table.totals.front().period};
  const std::vector<Column> columns = make_columns(table, {.columns = keys}, store);
  analysis::RowNames names(keys.size());
  TextBuffer cell;
  for (const analysis::Row& row : table.rows) {
    for (size_t index = 0; index < keys.size(); ++index) {
      cell.clear();
      columns[index].print(row, cell);
      names[index] = stable_name(keys[index], row, cell.text(), store);
    }
    named.periods[names] += row.shares.front().self.period;
  }
  return named;
}

}  // namespace kvmprof::output
