#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/tasks/processes.h"

#include "commands.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

class GuestPsCommand : public GuestCommand {
 public:
  void declare(Options& options) override {
    GuestCommand::declare(options);
    options.flag("-T,--threads", "show each thread, with its TID", shows_threads_);
    options.flag(
        "-f,--full", "show whole command lines, and the titles that programs set",
        [this](bool on) { lines_ = on ? guest::CommandLines::Whole : guest::CommandLines::Start; });
    options.yield_abbreviations();
  }

 private:
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const std::vector<guest::GuestProcess> processes = read(*opened.kernel, diagnostics);
    print_row(out, "PID", "TID", "PPID", "UID", "THREADS", "STATE", "NAME", "COMMAND");
    for (const guest::GuestProcess& process : processes) {
      const std::string command = printable(
          process.command_line.empty() ? "[" + process.leader.comm + "]" : process.command_line);
      for (const guest::GuestThread& thread :
           shows_threads_ ? std::span(process.threads) : std::span(&process.leader, 1)) {
        print_row(out, process.leader.tid, thread.tid, process.parent, process.user,
                  process.thread_count, thread.state, printable(thread.comm), command);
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
                 auto state, std::string_view name, std::string_view command) const {
    out.print("{:>7} ", pid);
    if (shows_threads_) out.print("{:>7} ", tid);
    out.print("{:>7} {:>6} {:>7} {:<5} {:<15} {}\n", parent, user, threads, state, name, command);
  }

  bool shows_threads_ = false;
  guest::CommandLines lines_ = guest::CommandLines::Start;
};

}  // namespace

const CommandInfo kGuestPsCommand = {
    .name = "guest ps",
    .operands = kVmValue,
    .summary = "List a guest's processes, read from its memory",
    .examples = "sudo kvmprof guest ps web1\nkvmprof guest ps --threads --dump web1.core",
    .paged = true,
    .make = make_command<GuestPsCommand>,
};

}  // namespace kvmprof::cli
