#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/tasks/processes.h"
#include "kvmprof/guest/waits/waiting_tasks.h"
#include "kvmprof/output/json/json_writer.h"

#include "commands.h"
#include "commands/guest/guest_code_names.h"
#include "options/common_options.h"
#include "options/guest_operand.h"

namespace kvmprof::cli {
namespace {

struct NamedWait {
  char state = 0;
  std::optional<std::chrono::nanoseconds> duration;
  std::string channel;  // empty when unknown
};
using NamedWaits = std::map<int32_t, NamedWait>;  // by tid

NamedWaits describe_waits(const std::shared_ptr<const guest::LinuxKernel>& kernel,
                          Diagnostics& diagnostics) try {
  const guest::GuestModules modules = guest::read_guest_modules(*kernel, diagnostics);
  const std::vector<output::DumpedCode> code = code_of(*kernel, modules);
  NamedWaits waits;
  for (const auto& [tid, wait] : guest::read_task_waits(kernel, modules, diagnostics)) {
    NamedWait& named = waits[tid] = {.state = wait.state, .duration = wait.duration};
    // A call may be the last instruction of its function.
    if (wait.channel) named.channel = output::dumped_function_name(*wait.channel - 1, code);
  }
  return waits;
} catch (const Error& error) {
  fail("cannot tell what the guest's tasks wait for: {}", error.what());
}

char state_of(const guest::GuestThread& thread, const NamedWait& wait) {
  return wait.state != 0 ? wait.state : thread.state;
}

std::string seconds_in_state(const NamedWait& wait) {
  if (!wait.duration) return "-";
  return fmt::format("{:.1f}", std::chrono::duration<double>(*wait.duration).count());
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
    declare_json(options, as_json_);
  }

  bool prints_json() const override { return as_json_; }

 private:
  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const std::vector<guest::GuestProcess> processes = read(*opened.kernel, diagnostics);
    NamedWaits waits = shows_waits_ ? describe_waits(opened.kernel, diagnostics) : NamedWaits();
    as_json_ ? print_json(processes, waits, out) : print_text(processes, waits, out);
  }

  void print_text(const std::vector<guest::GuestProcess>& processes, NamedWaits& waits,
                  TextBuffer& out) const {
    print_row(out, "PID", "TID", "PPID", "UID", "THREADS", "STATE", "FOR", "WCHAN", "NAME",
              "COMMAND");
    for (const guest::GuestProcess& process : processes) {
      const std::string command = printable(
          process.command_line.empty() ? "[" + process.leader.comm + "]" : process.command_line);
      for (const guest::GuestThread& thread :
           shows_threads_ ? std::span(process.threads) : std::span(&process.leader, 1)) {
        const NamedWait& wait = waits[thread.tid];
        print_row(out, process.leader.tid, thread.tid, process.parent, process.user,
                  process.thread_count, state_of(thread, wait), seconds_in_state(wait),
                  wait.channel.empty() ? "-" : wait.channel, printable(thread.comm), command);
      }
    }
  }

  void print_json(const std::vector<guest::GuestProcess>& processes, NamedWaits& waits,
                  TextBuffer& out) const {
    output::JsonWriter json(out);
    const auto write_thread = [&](const guest::GuestThread& thread) {
      json.key("tid").value(thread.tid);
      write_task(thread, waits[thread.tid], json);
    };
    const auto write_process = [&](const guest::GuestProcess& process) {
      json.key("pid").value(process.leader.tid);
      json.key("ppid").value(process.parent);
      json.key("uid").value(process.user);
      write_task(process.leader, waits[process.leader.tid], json);
      json.key("command_line").name(process.command_line);
      json.key("thread_count").value(process.thread_count);
      if (shows_threads_) json.key("threads").objects(process.threads, write_thread);
    };
    json.object([&] {
      json.key("processes").objects(processes, write_process, output::JsonWriter::Spread::OneLine);
    });
  }

  void write_task(const guest::GuestThread& thread, const NamedWait& wait,
                  output::JsonWriter& json) const {
    const char state = state_of(thread, wait);
    json.key("comm").value(thread.comm);
    json.key("state").value_if(state != '?', std::string(1, state));
    if (!shows_waits_) return;
    json.key("in_state_ns");
    wait.duration ? json.value(wait.duration->count()) : json.null();
    json.key("wchan").name(wait.channel);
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
                 auto state, std::string_view duration, std::string_view channel,
                 std::string_view name, std::string_view command) const {
    out.print("{:>7} ", pid);
    if (shows_threads_) out.print("{:>7} ", tid);
    out.print("{:>7} {:>6} {:>7} {:<5} ", parent, user, threads, state);
    if (shows_waits_) out.print("{:>9} {:<24} ", duration, channel);
    out.print("{:<15} {}\n", name, command);
  }

  bool shows_threads_ = false;
  bool shows_waits_ = false;
  bool as_json_ = false;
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
