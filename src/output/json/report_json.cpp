#include <algorithm>
#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/output/json/json_reports.h"

#include "json/json_parts.h"
#include "report/shown_rows.h"

namespace kvmprof::output {
namespace {

// One table. A row and all of its call graph take one line.
class TableJson {
 public:
  TableJson(const analysis::Table& table, const ReportPlan& plan, resolve::SymbolStore& store,
            JsonWriter& json, Output& out)
      : table_(table),
        plan_(plan),
        graph_(plan.report.call_graph),
        store_(store),
        shown_(table, plan.report, store),
        json_(json),
        out_(out) {
    for (const analysis::SortKey key : plan.histogram.keys)
      key_names_.push_back(json_key_of(*key.dimension));
    namespace metrics = analysis::metrics;
    for (const auto* metric :
         {&metrics::kKernel, &metrics::kUser, &metrics::kGuestKernel, &metrics::kGuestUser}) {
      splits_modes_ |= has(plan.report.columns.columns, *metric);
    }
  }

  void write() {
    json_.key("events").array([&] {
      for (size_t member = 0; member < table_.events.size(); ++member)
        json_.object([&] { write_event(member); }, JsonWriter::Spread::OneLine);
    });
    write_rows(table_.rows, 0);
  }

 private:
  using Graph = analysis::CallGraphSettings;

  void write_event(size_t member) {
    json_.key("name").value(store_.metadata().events[table_.events[member]].name);
    json_.key("samples").value(table_.totals[member].samples);
    json_.key("period").value(table_.totals[member].period);
  }

  void write_rows(std::span<const analysis::Row> rows, size_t level) {
    const auto write_one = [&](const analysis::Row& row, const analysis::CallTree& tree) {
      json_.object([&] { write_row(row, tree, level); }, JsonWriter::Spread::OneLine);
      out_.flush_if_full();
    };
    json_.key("rows").array([&] { shown_.for_each(rows, write_one); });
  }

  void write_row(const analysis::Row& row, const analysis::CallTree& tree, size_t level) {
    const bool has_rows = plan_.report.hierarchy && level + 1 < key_names_.size();
    json_.key("keys").object([&] { write_keys(row, level); });
    write_share(row, 0);
    if (table_.events.size() > 1) {
      json_.key("followers").array([&] {
        for (size_t member = 1; member < table_.events.size(); ++member)
          json_.object([&] { write_share(row, member); });
      });
    }
    if (!row.samples().empty()) write_listed_samples(row);
    if (has_rows) return write_rows(row.below(), level + 1);
    if (graph_.layout == Graph::Layout::Flat || graph_.layout == Graph::Layout::Folded) {
      write_chains(tree);
    } else if (graph_.layout != Graph::Layout::None) {
      write_branches("call_graph", tree);
    }
  }

  void write_keys(const analysis::Row& row, size_t level) {
    for (size_t index = 0; index < key_names_.size(); ++index) {
      if (plan_.report.hierarchy && index != level) continue;
      const analysis::Dimension& dimension = *plan_.histogram.keys[index].dimension;
      json_.key(key_names_[index]);
      write_key_value(dimension.value({row, dimension, store_, {}}), json_);
    }
  }

  void write_share(const analysis::Row& row, size_t member) {
    const analysis::Share& share = row.share(member);
    json_.key("self").object([&] { write_counts(share.self, member); });
    const auto write_children = [&] {
      json_.key("period").value(share.with_children);
      json_.key("percent").value(percent(share.with_children, table_.totals[member].period));
    };
    json_.key("children");
    plan_.histogram.children ? json_.object(write_children) : json_.null();
    if (!splits_modes_) return;
    json_.key("period_by_mode").object([&] {
      json_.key("host_kernel").value(share.kernel);
      json_.key("host_user").value(share.user);
      json_.key("guest_kernel").value(share.guest_kernel);
      json_.key("guest_user").value(share.guest_user);
    });
  }

  void write_counts(const analysis::Counts& counts, size_t member = 0) {
    json_.key("samples").value(counts.samples);
    json_.key("period").value(counts.period);
    json_.key("percent").value(percent(counts.period, table_.totals[member].period));
  }

  void write_listed_samples(const analysis::Row& row) {
    json_.key("listed_samples").objects(row.samples(), [&](const analysis::SampleMark& sample) {
      json_.key("time_ns").value(sample.time);
      json_.key("pid").value_if(sample.pid >= 0, sample.pid);
      json_.key("tid").value_if(sample.tid >= 0, sample.tid);
      json_.key("cpu").value_if(sample.cpu >= 0, sample.cpu);
    });
  }

  void write_branches(std::string_view key, const analysis::CallTree& fork) {
    std::span<const analysis::CallTree> branches = fork.branches;
    if (graph_.print_limit > 0)
      branches = branches.first(std::min(branches.size(), graph_.print_limit));
    json_.key(key).objects(branches, [&](const analysis::CallTree& branch) {
      write_calls(branch.calls);
      write_counts(branch.total);
      write_branches("branches", branch);
    });
  }

  void write_chains(const analysis::CallTree& tree) {
    const auto chains = analysis::list_call_chains(tree, graph_, table_.totals.front().period);
    json_.key("call_chains").objects(chains, [&](const analysis::CallChain& chain) {
      write_calls(chain.calls);
      write_counts(chain.counts);
    });
  }

  void write_calls(std::span<const analysis::CallId> calls) {
    json_.key("calls").objects(calls,
                               [&](analysis::CallId id) { write_call(table_.distinct_calls[id]); });
  }

  void write_call(const analysis::Call& call) {
    const analysis::SymbolValue symbol = analysis::symbol_value(call.function, store_.symbolizer());
    write_symbol(symbol, json_);
    json_.key("dso").name(store_.symbolizer().function(call.function).dso);
    if (graph_.key != Graph::Key::Function) {
      const auto [file, line_or_offset] = call.position;
      json_.key("file").name(file);
      json_.key("line").value_if(file != nullptr, line_or_offset);
      json_.key("offset_bytes").value_if(file == nullptr && !symbol.name.empty(), line_or_offset);
    }
    if (call.remark) json_.key("remark").value(trim(*call.remark));
  }

  const analysis::Table& table_;
  const ReportPlan& plan_;
  const Graph& graph_;
  resolve::SymbolStore& store_;
  ShownRows shown_;
  JsonWriter& json_;
  Output& out_;
  std::vector<std::string> key_names_;
  bool splits_modes_ = false;
};

}  // namespace

void print_report_as_json(const std::vector<analysis::Table>& tables, const ReportPlan& plan,
                          analysis::Counted counted, resolve::SymbolStore& store, Output& out) {
  using Graph = analysis::CallGraphSettings;
  constexpr auto kCounted = std::to_array<std::string_view>({"samples", "branches", "accesses"});
  const Graph& graph = plan.report.call_graph;
  std::vector<std::string_view> guessed;
  for (const resolve::RecordedVm* vm : store.vms()) {
    if (vm->guessed_stacks) guessed.emplace_back(vm->label);
  }
  JsonWriter json(out);
  json.object([&] {
    json.key("counted").value(kCounted[index_of(counted)]);
    write_sort_keys(plan.histogram.keys, json);
    json.key("call_order")
        .value_if(graph.layout != Graph::Layout::None,
                  graph.order == Graph::Order::Caller ? "caller" : "callee");
    json.key("lost_samples").value(store.lost_samples());
    json.key("vms_with_guessed_stacks").values(guessed, JsonWriter::Spread::OneLine);
    json.key("tables").objects(tables, [&](const analysis::Table& table) {
      TableJson(table, plan, store, json, out).write();
    });
  });
}

}  // namespace kvmprof::output
