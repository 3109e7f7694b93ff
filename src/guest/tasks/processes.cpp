#include "kvmprof/guest/tasks/processes.h"

#include <algorithm>

#include "kvmprof/guest/guest_counters.h"

#include "kernel/struct_reader.h"
#include "memory/recent_pages.h"
#include "tasks/task_list.h"

namespace kvmprof::guest {
namespace {

constexpr int kTaskListAttempts = 3;
constexpr size_t kMaxCommandLine = 4096;
constexpr size_t kMaxWholeCommandLine = 6 << 20;  // what exec allows
constexpr size_t kMaxCommandLines = 64 << 20;

struct ProcessLayout : TaskListLayout {
  explicit ProcessLayout(const KernelTypes& types)
      : TaskListLayout(types),
        parent(types.field("task_struct", "real_parent")),
        credentials(types.field("task_struct", "real_cred")),
        thread_count(types.field("signal_struct", "nr_threads")),
        user(types.field("cred", "euid")),
        arguments(types.field("mm_struct", "arg_start")),
        arguments_end(types.field("mm_struct", "arg_end")),
        environment(types.any_field("mm_struct", {"env_start"})),
        environment_end(types.any_field("mm_struct", {"env_end"})) {}

  KernelField parent, credentials;                                     // of task_struct
  KernelField thread_count;                                            // of signal_struct
  KernelField user;                                                    // of cred
  KernelField arguments, arguments_end, environment, environment_end;  // of mm_struct
};

// One pass over the lists, which may change under it.
class ProcessWalk {
 public:
  ProcessWalk(const LinuxKernel& kernel, const ProcessLayout& layout, CommandLines lines)
      : kernel_(kernel),
        layout_(layout),
        lines_(lines),
        memory_(*kernel.memory, SIZE_MAX),
        reader_(memory_, kernel) {}

  // False when a list did not lead back to its head.
  bool read_all(GuestVirtual first_task, std::vector<GuestProcess>& processes) {
    processes.clear();
    list_.for_each_process(first_task,
                           [&](GuestVirtual task) { processes.push_back(read_process(task)); });
    return list_.is_whole();
  }

 private:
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
    list_.for_each_thread(
        task, [&](GuestVirtual thread) { process.threads.push_back(read_thread(thread)); });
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
  TaskList list_{reader_, layout_};
  size_t command_bytes_ = 0;
};

}  // namespace

std::vector<GuestProcess> read_guest_processes(const LinuxKernel& kernel, Diagnostics& diagnostics,
                                               CommandLines lines) {
  const ProcessLayout layout{KernelTypes(kernel)};
  const GuestVirtual first_task = find_first_task(kernel, layout);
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
