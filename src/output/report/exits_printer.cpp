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

  void add_line(Cells cells) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      columns_[i].width = std::max(columns_[i].width, cells[i].size());
    }
    lines_.push_back(std::move(cells));
  }

  void print(TextBuffer& out, bool as_comment = false) const {
    for (const Cells& cells : lines_) {
      out.put(as_comment || &cells == &lines_.front() ? '#' : ' ');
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

std::string cell_of(const analysis::ExitColumn& column, const analysis::ExitGroup& group) {
  const auto text_of = [](Name name) { return std::string(name ? *name : kNone); };
  const analysis::ExitKey key = column.key;
  switch (key) {
    case analysis::ExitKey::Reason:
      return std::string(group.reason ? group.reason->name : kNone);
    case analysis::ExitKey::Vm:
      return group.vm->label;
    case analysis::ExitKey::Vcpu:
      return std::to_string(group.vcpu);
    case analysis::ExitKey::Symbol:
      return text_of(group.function);
    case analysis::ExitKey::Device:
      return text_of(group.device);
    case analysis::ExitKey::Comm:
      return text_of(group.comm);
    case analysis::ExitKey::Host:
      return text_of(group.origin->host);
    case analysis::ExitKey::Labels:
      return text_of(group.origin->labels ? &group.origin->labels->text : nullptr);
    case analysis::ExitKey::OneLabel:
      return text_of(group.label(column.label_key));
    default:
      const bool applies = group.access && analysis::key_for(group.access->kind) == key;
      return applies ? access_name(*group.access) : std::string(kNone);
  }
}

void print_vcpus(const analysis::ExitFigures& figures, TextBuffer& out) {
  using enum analysis::VcpuPhase;
  constexpr auto kHeadings =
      std::to_array({"Guest", "Exits", "Halted", "Steal", "Unknown", "Held"});
  const std::vector<analysis::VcpuTimes>& vcpus = figures.vcpus;
  if (vcpus.empty()) return;
  const auto whole = [](const analysis::VcpuTimes& times) {
    return std::reduce(times.by_state.begin(), times.by_state.end());
  };
  const auto cell = [&](const analysis::VcpuTimes& times, analysis::VcpuPhase phase) {
    const bool is_known = figures.knows_waiting || phase != Waiting;
    return is_known ? share(times.by_state[index_of(phase)], whole(times)) : "n/a";
  };
  std::vector phases = {Guest, Handling, Halted, Waiting};
  for (const analysis::VcpuPhase rare : {Unknown, Held}) {
    const auto shows = [&](const auto& times) { return cell(times, rare) != share(0, 1); };
    if (std::ranges::any_of(vcpus, shows)) phases.push_back(rare);
  }

  Grid grid;
  grid.add_column("VM", Grid::Side::Left);
  for (const char* heading : {"vCPU", "Time"}) grid.add_column(heading, Grid::Side::Right);
  for (const auto phase : phases) grid.add_column(kHeadings[index_of(phase)], Grid::Side::Right);
  for (const analysis::VcpuTimes& times : vcpus) {
    Cells cells = {times.vm->label, std::to_string(times.vcpu),
                   fmt::format("{:.3f}s", static_cast<double>(whole(times)) / 1e9)};
    for (const auto phase : phases) cells.push_back(cell(times, phase));
    grid.add_line(std::move(cells));
  }
  grid.print(out);
  if (!figures.knows_waiting) {
    out.put(
        "# Exits and Halted include steal: 'exits record' adds the events that tell it apart\n");
  }
  out.put('\n');
}

void print_table(const analysis::ExitFigures& figures, const ExitReportSettings& settings,
                 TextBuffer& out) {
  constexpr auto kHeadings = std::to_array({"Reason", "VM", "vCPU", "Port", "Address", "MSR",
                                            "Symbol", "Device", "Comm", "Host", "Labels"});
  const analysis::ExitRows& table = figures.table;
  const std::vector<analysis::ExitColumn> columns = columns_of(figures.settings);
  Grid grid;
  for (const char* heading :
       {"Count", "Share", "Time%", "Total", "Min", "Mean", "p50", "p99", "Max"}) {
    grid.add_column(heading, Grid::Side::Right);
  }
  if (settings.splits_times) {
    for (const char* heading : {"KVM", "VMM", "Steal"}) grid.add_column(heading, Grid::Side::Right);
  }
  for (const auto& [key, label_key] : columns) {
    grid.add_column(key == analysis::ExitKey::OneLabel ? label_key : kHeadings[index_of(key)],
                    key == analysis::ExitKey::Vcpu ? Grid::Side::Right : Grid::Side::Left);
  }
  for (const analysis::ExitRow* row : table.rows(settings.order, settings.max_rows)) {
    const analysis::Durations& times = row->times;
    Cells cells = {std::to_string(times.count()),       share(times.count(), table.count()),
                   share(times.total(), table.total()), microseconds(times.total()),
                   microseconds(times.shortest()),      microseconds(times.mean()),
                   microseconds(times.percentile(50)),  microseconds(times.percentile(99)),
                   microseconds(times.longest())};
    if (settings.splits_times) {
      for (const uint64_t part : {row->in_kvm(), row->in_vmm, row->stolen}) {
        cells.push_back(share(part, times.total()));
      }
    }
    for (const analysis::ExitColumn& column : columns) cells.push_back(cell_of(column, row->group));
    grid.add_line(std::move(cells));
  }
  out.print("# {}, {} in all{}\n", count_of(table.count(), "exit"), microseconds(table.total()),
            figures.settings.excludes_steal ? ", less steal" : "");
  grid.print(out);
}

std::string in_milliseconds(uint64_t nanoseconds) {
  return fmt::format("{:.3f}ms", static_cast<double>(nanoseconds) / 1e6);
}

// Those beyond `most` share the last line.
void add_takers(const analysis::VmSteal& steal, size_t most, Grid& grid) {
  constexpr auto kKinds = std::to_array(
      {"unknown", "vm", "process", "kthread", "idle", "kvmprof", "own threads", "quota"});
  const auto add = [&](uint64_t time, std::string kind, int32_t pid, std::string_view name) {
    grid.add_line({in_milliseconds(time), share(time, steal.stolen), share(time, steal.vcpu_time),
                   steal.vm->label, std::move(kind),
                   pid != 0 ? std::to_string(pid) : std::string(kNone),
                   std::string(name.empty() ? kNone : name)});
  };
  const size_t shown = steal.takers.size() <= most ? steal.takers.size() : most - 1;
  uint64_t rest = steal.stolen;
  for (const auto& [taker, time] : std::span(steal.takers).first(shown)) {
    add(time, kKinds[index_of(taker.kind)], taker.pid, taker.name);
    rest -= time;
  }
  if (rest > 0) add(rest, "others", 0, fmt::format("{} more", steal.takers.size() - shown));
}

std::string_view heading_in_perf(analysis::KvmEventKind timed) {
  if (timed == analysis::KvmEventKind::Mmio) return "MMIO Access";
  if (timed == analysis::KvmEventKind::Port) return "IO Port Access";
  return timed == analysis::KvmEventKind::Msr ? "MSR Access" : "VM-EXIT";
}

void print_perfs_table(const analysis::ExitFigures& figures, const ExitReportSettings& settings,
                       TextBuffer& out) {
  const analysis::ExitRows& table = figures.table;
  const analysis::ExitSettings& chosen = figures.settings;
  out.print("\n\nAnalyze events for {}, {}:\n\n", settings.whose,
            chosen.vcpu ? fmt::format("VCPU {}", *chosen.vcpu) : "all VCPUs");
  out.print("{:>20} {:>10} {:>9} {:>9} {:>11} {:>11} {:>16} \n\n", heading_in_perf(chosen.timed),
            "Samples", "Samples%", "Time%", "Min Time", "Max Time", "Avg time");
  for (const analysis::ExitRow* row : table.rows(settings.order, settings.max_rows)) {
    const analysis::Durations& times = row->times;
    out.print("{:>20.19} {:>10} {:>9} {:>9} {:>11} {:>11} {:>11} ( +-{:7.2f}% )\n",
              cell_of({analysis::key_for(chosen.timed)}, row->group), times.count(),
              share(times.count(), table.count()), share(times.total(), table.total()),
              microseconds(times.shortest()), microseconds(times.longest()),
              microseconds(times.mean()), times.relative_error());
  }
  out.print("\nTotal Samples:{}, Total events handled time:{}.\n\n", table.count(),
            microseconds(table.total()));
}

}  // namespace

void print_exits(const analysis::ExitFigures& figures, const ExitReportSettings& settings,
                 TextBuffer& out) {
  if (settings.as_perf) return print_perfs_table(figures, settings, out);
  print_vcpus(figures, out);
  print_table(figures, settings, out);
}

void print_steal(const analysis::ExitFigures& figures, TextBuffer& out) {
  const bool is_live = figures.settings.is_live;
  const std::vector<analysis::VmSteal>& vms = figures.steal;
  Grid grid;
  for (const char* heading : {"Stolen", "Share", "Time%"})
    grid.add_column(heading, Grid::Side::Right);
  for (const char* heading : {"From", "By"}) grid.add_column(heading, Grid::Side::Left);
  grid.add_column("Pid", Grid::Side::Right);
  grid.add_column("Name", Grid::Side::Left);
  uint64_t stolen = 0;
  for (const analysis::VmSteal& steal : vms) {
    add_takers(steal, is_live ? 5 : 20, grid);
    stolen += steal.stolen;
  }
  out.print("{}\n# {} of steal in all\n", is_live ? "#" : "", in_milliseconds(stolen));
  if (stolen > 0) grid.print(out, is_live);
  for (const analysis::VmSteal& steal : vms) {
    for (const auto& [cgroup, allowed, period, throttled, periods] : steal.usage.quotas) {
      if (throttled == 0) continue;
      out.print("# {}: the cgroup {} allows {:.0f}% of a CPU, and was throttled for {} in {}\n",
                steal.vm->label, cgroup, percent(allowed, period), in_milliseconds(throttled),
                count_of(periods, "period"));
    }
  }
}

void print_slow_exit(const analysis::GuestExit& exit, uint64_t end, uint64_t time,
                     TextBuffer& out) {
  out.print("{} VM {}, vcpu {}: {} event took {}usec\n", end, exit.vm->pid, exit.vcpu,
            exit.access ? access_name(*exit.access) : exit.reason->name, time / 1000);
}

}  // namespace kvmprof::output
