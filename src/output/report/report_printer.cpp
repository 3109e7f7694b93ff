#include "kvmprof/output/report/report_printer.h"

#include "kvmprof/base/text.h"

#include "report/table_printer.h"

namespace kvmprof::output {
namespace {

// The one value that the filter holds a key to, if any. A symbol's address is no such value.
const std::string* fixed_value(analysis::SortKey key, const analysis::FilterSettings& filter) {
  if (key.is_metric() || !key.dimension->listed_in) return nullptr;
  const std::vector<std::string>& values = filter.*key.dimension->listed_in;
  if (values.size() != 1) return nullptr;
  return key == analysis::dimensions::kSymbol && parse_hex(values.front()) ? nullptr
                                                                           : values.data();
}

// "917 ", "4K": cut, not rounded.
std::string abbreviated(uint64_t count) {
  std::string_view units = " KMG";
  for (; count > 1000 && units.size() > 1; count /= 1000) units.remove_prefix(1);
  return fmt::format("{}{}", count, units.front());
}

}  // namespace

std::string describe_samples(const analysis::Table& table, const perfdata::Metadata& metadata) {
  std::vector<std::string> names;
  names.reserve(table.events.size());
  for (const size_t event : table.events) names.push_back(printable(metadata.events[event].name));
  const perfdata::Event& leader = metadata.events[table.events.front()];
  std::string title = join(names, ", ");
  if (names.size() > 1 && leader.group_size == names.size()) {
    title =
        fmt::format("{} {{ {} }}",
                    leader.group_name.empty() ? "anon group" : printable(leader.group_name), title);
  }
  return fmt::format("Samples: {} of event{} '{}'", abbreviated(table.total().samples),
                     names.size() > 1 || leader.group_size > 1 ? "s" : "", title);
}

analysis::SortKeys varying_keys(analysis::SortKeys keys, const analysis::FilterSettings& filter) {
  const auto varies = [&](analysis::SortKey key) {
    return key.dimension && !fixed_value(key, filter);
  };
  if (std::ranges::any_of(keys, varies))
    std::erase_if(keys, [&](analysis::SortKey key) { return fixed_value(key, filter); });
  return keys;
}

void print_report(const std::vector<analysis::Table>& tables, ReportSettings settings,
                  const analysis::FilterSettings& filter, resolve::SymbolStore& store,
                  Output& out) {
  const analysis::SortKeys keys = settings.columns.columns;
  const auto first_key = std::ranges::find_if_not(keys, &analysis::SortKey::is_metric);
  const bool row_names_root =
      first_key != keys.end() && *first_key == analysis::dimensions::kSymbol &&
      settings.call_graph.key == analysis::CallGraphSettings::Key::Function &&
      settings.call_graph.order == analysis::CallGraphSettings::Order::Callee;
  if (!settings.hierarchy) settings.columns.columns = varying_keys(keys, filter);
  if (!settings.quiet && !settings.after_header) {
    out.put(
        "# To display the perf.data header info, please use --header/--header-only options.\n#\n");
  }
  for (const analysis::SortKey key : keys) {
    if (has(settings.columns.columns, key)) continue;
    out.print("# {}: {}\n", key.dimension->name, printable(*fixed_value(key, filter)));
  }
  if (!settings.quiet) out.print("#\n# Total Lost Samples: {}\n#\n", store.lost_samples());
  for (const resolve::RecordedVm* vm : store.vms()) {
    if (!vm->guessed_stacks || settings.quiet) continue;
    out.print("# The stacks of {} were found by scanning: they are guesses.\n#\n", vm->label);
  }
  const std::string slices =
      filter.times.text().empty() ? "" : fmt::format(" (time slices: {})", filter.times.text());
  for (const analysis::Table& table : tables) {
    if (!settings.quiet) {
      out.print("# {}{}\n# Event count (approx.): {}\n#\n",
                describe_samples(table, store.metadata()), slices, table.total().period);
    }
    TablePrinter(table, settings, row_names_root, store, out).print();
  }
}

}  // namespace kvmprof::output
