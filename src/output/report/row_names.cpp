#include "kvmprof/analysis/samples/stable_names.h"
#include "kvmprof/output/report/columns.h"
#include "kvmprof/output/report/difference_printer.h"

namespace kvmprof {
namespace {

std::string stable_name(SortKey key, const Row& row, std::string_view shown,
                        const Symbolizer& symbolizer) {
  switch (key) {
    case SortKey::Vm:
      return std::string(stable_machine_label(row.origin->vm));
    case SortKey::Comm:  // `shown` may be cut
      return std::string(stable_comm(*row.origin->comm));
    case SortKey::Dso:
      return std::string(stable_dso_name(shown));
    case SortKey::Symbol: {
      if (!symbolizer.function(row.location->function).symbol.empty()) return std::string(shown);
      const std::string_view level = shown.substr(0, shown.find(' '));
      return fmt::format("{} [unknown]", level);
    }
    case SortKey::Srcline:
      return std::string(row.location->position.file ? shown : "??:0");
    default:
      return std::string(shown);
  }
}

}  // namespace

NamedTable name_rows(const Table& table, const SortKeys& keys, Session& session) {
  NamedTable named{.event = session.metadata().events[table.events.front()].name,
                   .total = table.totals.front().period};
  const std::vector<Column> columns = make_columns(table, {.columns = keys}, session);
  RowNames names(keys.size());
  TextBuffer cell;
  for (const Row& row : table.rows) {
    for (size_t index = 0; index < keys.size(); ++index) {
      cell.clear();
      columns[index].print(row, cell);
      names[index] = stable_name(keys[index], row, cell.text(), session.symbolizer());
    }
    named.periods[names] += row.shares.front().self.period;
  }
  return named;
}

}  // namespace kvmprof
