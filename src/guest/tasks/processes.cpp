#include "kvmprof/guest/tasks/processes.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/guest_counters.h"

#include "kernel/struct_reader.h"
#include "memory/recent_pages.h"
#include "tasks/task_layout.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {
namespace {

constexpr int kTaskListAttempts = 3;
constexpr size_t kMaxTasks = 1 << 18;
constexpr size_t kMaxCommandLine = 4096;
constexpr size_t kMaxWholeCommandLine = 6 << 20;  // what exec allows
constexpr size_t kMaxCommandLines = 64 << 20;

struct ProcessLayout : TaskLayout {
  explicit ProcessLayout(const KernelTypes& types)
      : TaskLayout(types),
        next_process(types.field("task_struct", "tasks.next")),
        next_thread(types.field("task_struct", "thread_node.next")),
        parent(types.field("task_struct", "real_parent")),
        state(types.any_field("task_struct", {"__state", "state"})),
        exit_state(types.field("task_struct", "exit_state")),
        credentials(types.field("task_struct", "real_cred")),
        signals(types.field("task_struct", "signal")),
        first_thread(types.field("signal_struct", "thread_head.next")),
        thread_count(types.field("signal_struct", "nr_threads")),
        user(types.field("cred", "euid")),
        arguments(types.field("mm_struct", "arg_start")),
        arguments_end(types.field("mm_struct", "arg_end")),
        environment(types.any_field("mm_struct", {"env_start"})),
        environment_end(types.any_field("mm_struct", {"env_end"})) {}

  KernelField next_process, next_thread, parent, state, exit_state, credentials, signals;
  KernelField first_thread, thread_count;                              // of signal_struct
  KernelField user;                                                    // of cred
  KernelField arguments, arguments_end, environment, environment_end;  // of mm_struct
};

char state_letter(uint64_t state) {
  constexpr std::string_view kLetters = "RSDTtXZP";  // for no bit, and for each of the lowest
  constexpr uint64_t kIdle = 0x402;
  constexpr uint64_t kFrozenOrOnRealTimeLock = 0x9000;
  if ((state & kIdle) == kIdle) return 'I';
  if ((state & kFrozenOrOnRealTimeLock) != 0) return 'D';
  return kLetters[static_cast<size_t>(std::bit_width(state & 0x7f))];
}

// One pass over the lists, which may change under it.
class ProcessWalk {
 public:
  ProcessWalk(const LinuxKernel& kernel, const ProcessLayout& layout,
              CommandLines lines = CommandLines::Start)
      : kernel_(kernel),
        layout_(layout),
        lines_(lines),
        memory_(*kernel.memory, SIZE_MAX),
        reader_(memory_, kernel) {}

  // Without a symbol, init_task is found by its name, "swapper/0".
  GuestVirtual find_first_task() {
    if (const auto address = kernel_.address_of("init_task")) return *address;
    for (const GuestVirtual name : search_kernel_data(kernel_, "swapper")) {
      const GuestVirtual task = name - layout_.comm.offset;
      if (reader_.pointer(task, layout_.leader) == task) return task;
    }
    fail("its kallsyms lacks the symbol 'init_task' (CONFIG_KALLSYMS_ALL)");
  }

  // False when a list did not lead back to its head.
  bool read_all(GuestVirtual first_task, std::vector<GuestProcess>& processes) {
    processes.clear();
    follow(first_task + layout_.next_process.offset, layout_.next_process, [&](GuestVirtual task) {
      if (reader_.pointer(task, layout_.leader) != task) return false;
      processes.push_back(read_process(task));
      return true;
    });
    return is_whole_;
  }

 private:
  template <typename Visit>
  void follow(GuestVirtual head, KernelField next, const Visit& visit) {
    absl::flat_hash_set<uint64_t> seen;
    GuestVirtual link = reader_.pointer(head - next.offset, next);
    for (; link != head; link = reader_.pointer(link - next.offset, next)) {
      if (++visits_ > kMaxTasks || !seen.insert(link.value).second || !visit(link - next.offset)) {
        is_whole_ = false;
        return;
      }
    }
  }

  GuestThread read_thread(GuestVirtual task) {
    return {.tid = reader_.integer(task, layout_.tid),
            .state = state_letter(reader_.value(task, layout_.state) |
                                  reader_.value(task, layout_.exit_state)),
            .comm = reader_.text(task + layout_.comm.offset, layout_.comm.size)};
  }

  GuestProcess read_process(GuestVirtual task) {
    const GuestVirtual signals = reader_.pointer(task, layout_.signals);
    const GuestVirtual credentials = reader_.pointer(task, layout_.credentials);
    GuestProcess process{
        .leader = read_thread(task),
        .parent = reader_.integer(reader_.pointer(task, layout_.parent), layout_.pid),
        .user = static_cast<uint32_t>(reader_.value(credentials, layout_.user)),
        .thread_count = static_cast<uint32_t>(reader_.value(signals, layout_.thread_count)),
        .command_line = read_command_line(reader_.pointer(task, layout_.mm))};
    follow(signals + layout_.first_thread.offset, layout_.next_thread, [&](GuestVirtual thread) {
      if (reader_.pointer(thread, layout_.leader) != task) return false;
      process.threads.push_back(read_thread(thread));
      return true;
    });
    std::ranges::sort(process.threads, {}, &GuestThread::tid);
    return process;
  }

  std::string read_command_line(GuestVirtual mm) {
    const auto pgd = reader_.physical_of(reader_.pointer(mm, layout_.pgd));
    if (!pgd || command_bytes_ > kMaxCommandLines) return {};
    PageTables tables = kernel_.tables;
    tables.root = *pgd;
    const Range arguments{reader_.pointer(mm, layout_.arguments),
                          reader_.pointer(mm, layout_.arguments_end)};
    std::string line =
        lines_ == CommandLines::Whole
            ? read_whole_line(mm, tables, arguments)
            : read_user_text(tables, arguments.start, std::min(arguments.size(), kMaxCommandLine));
    command_bytes_ += line.size();
    line.erase(line.find_last_not_of('\0') + 1);
    std::ranges::replace(line, '\0', ' ');
    return line;
  }

  // Empty unless all of it is in RAM.
  std::string read_user_text(const PageTables& tables, GuestVirtual start, size_t size) {
    std::string text(size, '\0');
    return read_virtual(memory_, tables, start, std::as_writable_bytes(std::span(text))) ? text
                                                                                         : "";
  }

  // A program that overwrote the NUL after its last argument has set a title. That is one string
  // of up to a page, which may run on into the environment.
  std::string read_whole_line(GuestVirtual mm, const PageTables& tables,
                              Range<GuestVirtual> arguments) {
    if (arguments.empty()) return {};
    const std::string last = read_user_text(tables, arguments.end - 1, 1);
    const bool is_title = !last.empty() && last[0] != '\0';
    if (is_title && reader_.pointer(mm, layout_.environment) == arguments.end) {
      arguments.end = std::max(arguments.end, reader_.pointer(mm, layout_.environment_end));
    }
    const size_t size =
        std::min(arguments.size(), is_title ? kGuestPageSize : kMaxWholeCommandLine);
    std::string line;
    while (line.size() < size) {
      const GuestVirtual next = arguments.start + line.size();
      const std::string part = read_user_text(
          tables, next,
          std::min(size - line.size(), kGuestPageSize - (next.value % kGuestPageSize)));
      if (part.empty()) return line.empty() ? line : line + "...";
      if (is_title && part.find('\0') != std::string::npos)
        return line + part.substr(0, part.find('\0'));
      line += part;
    }
    return line;
  }

  const LinuxKernel& kernel_;
  const ProcessLayout& layout_;
  CommandLines lines_;
  RecentPages memory_;
  StructReader reader_;
  size_t visits_ = 0;
  size_t command_bytes_ = 0;
  bool is_whole_ = true;
};

}  // namespace

std::vector<GuestProcess> read_guest_processes(const LinuxKernel& kernel, Diagnostics& diagnostics,
                                               CommandLines lines) {
  const ProcessLayout layout{KernelTypes(kernel)};
  const GuestVirtual first_task = ProcessWalk(kernel, layout).find_first_task();
  std::vector<GuestProcess> processes;
  for (int attempt = 1; !ProcessWalk(kernel, layout, lines).read_all(first_task, processes);
       ++attempt) {
    if (attempt < kTaskListAttempts) continue;
    diagnostics.count(kTaskListDamaged);
    break;
  }
  std::ranges::sort(processes, {}, [](const GuestProcess& process) { return process.leader.tid; });
  return processes;
}

}  // namespace kvmprof::guest
