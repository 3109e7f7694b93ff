#include <sys/mman.h>
#include <unistd.h>

#include <numeric>
#include <string>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/output/script/task_stacks.h"
#include "kvmprof/perfdata/write/writer.h"
#include "kvmprof/probe/client/task_snapshot.h"
#include "kvmprof/probe_child/dump_snapshot.h"

#include "commands.h"
#include "commands/guest/guest_code_names.h"
#include "options/guest_operand.h"
#include "options/reading/reading_options.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

constexpr size_t kMaxFrames = 1024;

std::unique_ptr<perfdata::RecordSource> recording_of(Bytes snapshot, Diagnostics& diagnostics) {
  const UniqueFd memory(memfd_create("kvmprof-tasks", MFD_CLOEXEC));
  if (!memory) fail_errno("cannot create memory for the guest's stacks");
  const probe::ProbeSampling event = probe::snapshot_event();
  perfdata::Metadata metadata;
  metadata.events = {{.attr = event.attr, .name = "tasks", .ids = {event.id}}};
  perfdata::Writer writer(UniqueFd(dup(memory.get())), {.name = "the guest's stacks"}, metadata);
  writer.finish_init();
  writer.write(snapshot);
  writer.finish(metadata);
  return perfdata::open_recording(path_of_fd(memory.get()), diagnostics);
}

// The resolver's own notes advise on how to record, which is of no use here.
void note_shortfalls(resolve::SampleResolver& resolver, Diagnostics& diagnostics) {
  const unwind::StopCounts stops = resolver.unwind_stops();
  const uint64_t all = std::reduce(stops.begin(), stops.end());
  const uint64_t unfinished = all - stops[static_cast<size_t>(unwind::StopReason::Complete)];
  if (unfinished > 0) diagnostics.count(guest::kTaskStacksUnfinished, unfinished, all);
  if (std::ranges::any_of(resolver.store().vms(), &resolve::RecordedVm::guessed_stacks)) {
    diagnostics.count(guest::kDumpedStacksGuessed);
  }
}

class GuestStacksCommand : public GuestCommand {
 public:
  void declare(Options& options) override {
    GuestCommand::declare(options);
    declare_guest_unwind(options, choice_);
    options.flag("--tasks", "show a dump's tasks, as for a running VM, and not its vCPUs",
                 shows_tasks_);
    options.yield_abbreviations();
    declare_filter(options, "--state", "only tasks in these states, such as D,R",
                   parse_into(filter_.guest_states, guest_states_value));
    declare_filter(options, "--pid", "only these processes",
                   parse_into(filter_.guest_pids, id_list_value));
    declare_filter(options, "--tid", "only these threads",
                   parse_into(filter_.guest_tids, id_list_value));
    declare_filter(options, "--name", "only tasks with these names", names_into(filter_.comms));
    options.repeatable();
  }

  int run(const Arguments& operands, Context& context) override {
    if (is_dump() || operands.size() != 1) return GuestCommand::run(operands, context);
    const std::vector<char>& states = filter_.guest_states;
    const auto running = states.empty() || std::ranges::count(states, 'R') > 0
                             ? probe::RunningTasks::Hold
                             : probe::RunningTasks::Leave;
    print_tasks(
        probe::take_task_snapshot(select_one_vm(operands), choice_, running, context.diagnostics),
        context);
    return 0;
  }

 private:
  void declare_filter(Options& options, std::string_view name, std::string_view help,
                      Options::Handler handler) {
    options.value(name, "LIST", help, [this, handler = std::move(handler)](std::string_view list) {
      shows_tasks_ = true;
      handler(list);
    });
    options.yield_abbreviations();
  }

  void show(std::string_view printed, Context& context) const override {
    shows_tasks_ ? print_tasks(as_bytes(printed), context) : context.out.put(printed);
  }

  void print_tasks(Bytes snapshot, Context& context) const {
    resolve::ResolverSettings settings{.max_stack = kMaxFrames};
    complete_resolver(settings, context);
    raise_descriptor_limit();  // each program that was hit stays open
    Diagnostics unheard;
    resolve::SampleResolver resolver(recording_of(snapshot, unheard), settings, unheard);
    analysis::TaskGroups tasks;
    resolver.run(tasks);
    const auto groups = tasks.selected_by(analysis::Filter(filter_, resolver.store()));
    output::print_task_stacks(groups, resolver.store(), context.out);
    context.out.flush();
    if (groups.empty()) context.messages.note("no task matches");
    note_shortfalls(resolver, context.diagnostics);
  }

  void print(const OpenedGuest& opened, TextBuffer& out, Diagnostics& diagnostics) const override {
    const auto& [kernel, vcpus] = opened;
    if (shows_tasks_) {
      return out.put(
          as_text(probe::child::take_dump_snapshot(kernel, vcpus, choice_, diagnostics)));
    }
    if (vcpus.empty()) fail("the dump has no registers; write it with QEMU's dump-guest-memory");
    const guest::GuestModules modules = guest::read_guest_modules(*kernel, diagnostics);
    const auto plan =
        std::make_shared<guest::GuestUnwindPlan>(kernel->memory, kernel, modules, choice_);
    if (plan->method() == guest::GuestUnwind::Scan) diagnostics.count(guest::kDumpedStacksGuessed);

    const std::vector<output::DumpedCode> code = code_of(*kernel, modules);
    guest::GuestStackWalker walker;
    guest::GuestStack stack;
    for (size_t index = 0; index < vcpus.size(); ++index) {
      walker.walk({.stacks = plan}, vcpus[index], kMaxFrames, stack);
      if (stack.kernel.empty() && stack.user.empty()) {
        diagnostics.count(guest::kDumpedVcpuWithoutStack, index);
      }
      out.print("vCPU {}:\n", index);
      output::print_dump_frames(stack.kernel, code, out);
      output::print_dump_frames(stack.user, {}, out);
      out.put('\n');
    }
  }

  guest::GuestUnwind choice_ = guest::GuestUnwind::Auto;
  bool shows_tasks_ = false;
  analysis::FilterSettings filter_;
};

}  // namespace

const CommandInfo kGuestStacksCommand = {
    .name = "guest stacks",
    .operands = kVmValue,
    .summary = "Print the call stacks of a guest's tasks, or of the vCPUs in a dump",
    .examples =
        "sudo kvmprof guest stacks web1\n"
        "sudo kvmprof guest stacks web1 --state D\n"
        "kvmprof guest stacks --dump web1.core\n"
        "kvmprof guest stacks --dump web1.core --tasks",
    .paged = true,
    .make = make_command<GuestStacksCommand>,
};

}  // namespace kvmprof::cli
