#include "kvmprof/output/report/exits_printer.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kNone = "-";

// Columns as wide as their cells, under headings that are a comment.
class Grid {
 public:
  enum class Side : uint8_t { Left, Right };

  void add_column(std::string_view heading, Side side) {
    lines_.front().emplace_back(heading);
    columns_.push_back({heading.size(), side});
  }

  // Cells beyond the last column are dropped.
  void add_line(Cells cells) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      columns_[i].width = std::max(columns_[i].width, cells[i].size());
    }
    lines_.push_back(std::move(cells));
  }

  void print(TextBuffer& out) const {
    for (const Cells& cells : lines_) {
      out.put(&cells == &lines_.front() ? '#' : ' ');
      for (size_t i = 0; i < columns_.size(); ++i) {
        out.put(i == 0 ? " " : "  ");
        if (columns_[i].side == Side::Right) {
          out.right(cells[i], columns_[i].width);
        } else {
          out.left(cells[i], i + 1 == columns_.size() ? 0 : columns_[i].width);
        }
      }
      out.put('\n');
    }
  }

 private:
  struct Shape {
    size_t width;
    Side side;
  };

  std::vector<Shape> columns_;
  std::vector<Cells> lines_{1};
};

std::string microseconds(auto nanoseconds) {
  return fmt::format("{:.2f}us", static_cast<double>(nanoseconds) / 1000);
}

std::string share(uint64_t part, uint64_t whole) {
  return fmt::format("{:.2f}%", percent(part, whole));
}

std::string access_name(const analysis::GuestAccess& access) {
  const std::string place = access.address == 0 ? "0" : fmt::format("{:#x}", access.address);
  if (access.kind == analysis::KvmEventKind::Port)
    return place + (access.writes ? ":POUT" : ":PIN");
  return place + (access.writes ? ":W" : ":R");
}

std::string cell_of(analysis::ExitKey key, const analysis::ExitGroup& group) {
  switch (key) {
    case analysis::ExitKey::Reason:
      return std::string(group.reason ? group.reason->name : kNone);
    case analysis::ExitKey::Vm:
      return group.vm->label;
    case analysis::ExitKey::Vcpu:
      return std::to_string(group.vcpu);
    case analysis::ExitKey::Symbol:
      return std::string(group.function ? *group.function : kNone);
    default:
      const bool applies = group.access && analysis::key_for(group.access->kind) == key;
      return applies ? access_name(*group.access) : std::string(kNone);
  }
}

void print_vcpus(const analysis::ExitProfile& profile, TextBuffer& out) {
  Grid grid;
  grid.add_column("VM", Grid::Side::Left);
  for (const char* heading : {"vCPU", "Time", "Guest", "Exits", "Halted", "Steal"}) {
    grid.add_column(heading, Grid::Side::Right);
  }
  std::vector<Cells> lines;
  bool any_unknown = false;
  for (const auto& [vm, vcpu, by_state] : profile.vcpus()) {
    const uint64_t whole = std::reduce(by_state.begin(), by_state.end());
    Cells cells = {vm->label, std::to_string(vcpu),
                   fmt::format("{:.3f}s", static_cast<double>(whole) / 1e9)};
    for (size_t state = 0; state < analysis::kVcpuPhases; ++state) {
      const bool is_known =
          profile.knows_waiting() || state != index_of(analysis::VcpuPhase::Waiting);
      cells.push_back(is_known ? share(by_state[state], whole) : "n/a");
    }
    any_unknown |= cells.back() != share(0, whole);
    lines.push_back(std::move(cells));
  }
  if (lines.empty()) return;
  if (any_unknown) grid.add_column("Unknown", Grid::Side::Right);
  for (Cells& cells : lines) grid.add_line(std::move(cells));
  grid.print(out);
  if (!profile.knows_waiting()) {
    out.put(
        "# Exits and Halted include steal: 'exits record' adds the events that tell it apart\n");
  }
  out.put('\n');
}

void print_table(const analysis::ExitProfile& profile, const ExitReportSettings& settings,
                 TextBuffer& out) {
  constexpr auto kHeadings =
      std::to_array({"Reason", "VM", "vCPU", "Port", "Address", "MSR", "Symbol"});
  const analysis::ExitTable& table = profile.table();
  const std::vector<analysis::ExitKey>& keys = profile.settings().keys;
  Grid grid;
  for (const char* heading :
       {"Count", "Share", "Time%", "Total", "Min", "Mean", "p50", "p99", "Max"}) {
    grid.add_column(heading, Grid::Side::Right);
  }
  for (const analysis::ExitKey key : keys) {
    grid.add_column(kHeadings[index_of(key)],
                    key == analysis::ExitKey::Vcpu ? Grid::Side::Right : Grid::Side::Left);
  }
  for (const analysis::ExitRow* row : table.rows(settings.order, settings.max_rows)) {
    const analysis::Durations& times = row->times;
    Cells cells = {std::to_string(times.count()),       share(times.count(), table.count()),
                   share(times.total(), table.total()), microseconds(times.total()),
                   microseconds(times.shortest()),      microseconds(times.mean()),
                   microseconds(times.percentile(50)),  microseconds(times.percentile(99)),
                   microseconds(times.longest())};
    for (const analysis::ExitKey key : keys) cells.push_back(cell_of(key, row->group));
    grid.add_line(std::move(cells));
  }
  out.print("# {}, {} in all\n", count_of(table.count(), "exit"), microseconds(table.total()));
  grid.print(out);
}

std::string_view heading_in_perf(analysis::KvmEventKind timed) {
  if (timed == analysis::KvmEventKind::Mmio) return "MMIO Access";
  if (timed == analysis::KvmEventKind::Port) return "IO Port Access";
  return timed == analysis::KvmEventKind::Msr ? "MSR Access" : "VM-EXIT";
}

void print_perfs_table(const analysis::ExitProfile& profile, const ExitReportSettings& settings,
                       TextBuffer& out) {
  const analysis::ExitTable& table = profile.table();
  const analysis::ExitSettings& chosen = profile.settings();
  out.print("\n\nAnalyze events for {}, {}:\n\n", settings.whose,
            chosen.vcpu ? fmt::format("VCPU {}", *chosen.vcpu) : "all VCPUs");
  out.print("{:>20} {:>10} {:>9} {:>9} {:>11} {:>11} {:>16} \n\n", heading_in_perf(chosen.timed),
            "Samples", "Samples%", "Time%", "Min Time", "Max Time", "Avg time");
  for (const analysis::ExitRow* row : table.rows(settings.order, settings.max_rows)) {
    const analysis::Durations& times = row->times;
    out.print("{:>20.19} {:>10} {:>9} {:>9} {:>11} {:>11} {:>11} ( +-{:7.2f}% )\n",
              cell_of(analysis::key_for(chosen.timed), row->group), times.count(),
              share(times.count(), table.count()), share(times.total(), table.total()),
              microseconds(times.shortest()), microseconds(times.longest()),
              microseconds(times.mean()), times.relative_error());
  }
  out.print("\nTotal Samples:{}, Total events handled time:{}.\n\n", table.count(),
            microseconds(table.total()));
}

}  // namespace

void print_exits(const analysis::ExitProfile& profile, const ExitReportSettings& settings,
                 TextBuffer& out) {
  if (settings.as_perf) return print_perfs_table(profile, settings, out);
  print_vcpus(profile, out);
  print_table(profile, settings, out);
}

void print_slow_exit(const analysis::GuestExit& exit, uint64_t end, uint64_t time,
                     TextBuffer& out) {
  out.print("{} VM {}, vcpu {}: {} event took {}usec\n", end, exit.vm->pid, exit.vcpu,
            exit.access ? access_name(*exit.access) : exit.reason->name, time / 1000);
}

}  // namespace kvmprof::output
