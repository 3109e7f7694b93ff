#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/tasks/processes.h"
#include "kvmprof/guest/waits/waiting_tasks.h"

#include "commands.h"
#include "commands/guest/guest_code_names.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

// The columns that tell of a task's wait.
struct WaitCells {
  char state = 0;
  std::string duration = "-";
  std::string channel = "-";
};

// By tid.
std::map<int32_t, WaitCells> describe_waits(const std::shared_ptr<const guest::LinuxKernel>& kernel,
                                            Diagnostics& diagnostics) try {
  const guest::GuestModules modules = guest::read_guest_modules(*kernel, diagnostics);
  const std::vector<output::DumpedCode> code = code_of(*kernel, modules);
  std::map<int32_t, WaitCells> cells;
  for (const auto& [tid, wait] : guest::read_task_waits(kernel, modules, diagnostics)) {
    WaitCells& row = cells[tid] = {.state = wait.state};
    if (wait.duration) {
      row.duration = fmt::format("{:.1f}", std::chrono::duration<double>(*wait.duration).count());
    }
    // A call may be the last instruction of its function.
    if (wait.channel) row.channel = output::dumped_function_name(*wait.channel - 1, code);
  }
  return cells;
} catch (const Error& error) {
  fail("cannot tell what the guest's tasks wait for: {}", error.what());
}

class GuestPsCommand : public GuestCommand {
 public:
  void declare(Options& options) override {
    GuestCommand::declare(options);
    options.flag("-T,--threads", "show each thread, with its TID", shows_threads_);
    options.flag(
        "-f,--full", "show whole command lines, and the titles that programs set",
        [this](bool on) { lines_ = on ? guest::CommandLines::Whole : guest::CommandLines::Start; });
    options.yield_abbreviations();
    options.flag("-w,--waits", "show for how many seconds each is in its state, and where it waits",
                 shows_waits_);
    options.yield_abbreviations();
  }

 private:
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const std::vector<guest::GuestProcess> processes = read(*opened.kernel, diagnostics);
    std::map<int32_t, WaitCells> waits;
    if (shows_waits_) waits = describe_waits(opened.kernel, diagnostics);
    print_row(out, "PID", "TID", "PPID", "UID", "THREADS", "STATE",
              {.duration = "FOR", .channel = "WCHAN"}, "NAME", "COMMAND");
    for (const guest::GuestProcess& process : processes) {
      const std::string command = printable(
          process.command_line.empty() ? "[" + process.leader.comm + "]" : process.command_line);
      for (const guest::GuestThread& thread :
           shows_threads_ ? std::span(process.threads) : std::span(&process.leader, 1)) {
        const WaitCells& wait = waits[thread.tid];
        print_row(out, process.leader.tid, thread.tid, process.parent, process.user,
                  process.thread_count, wait.state != 0 ? wait.state : thread.state, wait,
                  printable(thread.comm), command);
      }
    }
  }

  std::vector<guest::GuestProcess> read(const guest::LinuxKernel& kernel,
                                        Diagnostics& diagnostics) const {
    try {
      return read_guest_processes(kernel, diagnostics, lines_);
    } catch (const Error& error) {
      fail("cannot list the guest's processes: {}", error.what());
    }
  }

  void print_row(TextBuffer& out, auto pid, auto tid, auto parent, auto user, auto threads,
                 auto state, const WaitCells& wait, std::string_view name,
                 std::string_view command) const {
    out.print("{:>7} ", pid);
    if (shows_threads_) out.print("{:>7} ", tid);
    out.print("{:>7} {:>6} {:>7} {:<5} ", parent, user, threads, state);
    if (shows_waits_) out.print("{:>9} {:<24} ", wait.duration, wait.channel);
    out.print("{:<15} {}\n", name, command);
  }

  bool shows_threads_ = false;
  bool shows_waits_ = false;
  guest::CommandLines lines_ = guest::CommandLines::Start;
};

}  // namespace

const CommandInfo kGuestPsCommand = {
    .name = "guest ps",
    .operands = kVmValue,
    .summary = "List a guest's processes, read from its memory",
    .examples =
        "sudo kvmprof guest ps web1\nsudo kvmprof guest ps --threads --waits web1\nkvmprof guest "
        "ps --threads --dump web1.core",
    .paged = true,
    .make = make_command<GuestPsCommand>,
};

}  // namespace kvmprof::cli
