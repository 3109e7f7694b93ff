#include "tasks/task_list.h"

#include <bit>

#include "kvmprof/base/error.h"

#include "memory/recent_pages.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {

TaskListLayout::TaskListLayout(const KernelTypes& types)
    : TaskLayout(types),
      next_process(types.field("task_struct", "tasks.next")),
      next_thread(types.field("task_struct", "thread_node.next")),
      signals(types.field("task_struct", "signal")),
      state(types.any_field("task_struct", {"__state", "state"})),
      exit_state(types.field("task_struct", "exit_state")),
      first_thread(types.field("signal_struct", "thread_head.next")) {}

char state_letter(uint64_t state) {
  constexpr std::string_view kLetters = "RSDTtXZP";  // for no bit, and for each of the lowest
  constexpr uint64_t kIdle = 0x402;
  constexpr uint64_t kFrozenOrOnRealTimeLock = 0x9000;
  if ((state & kIdle) == kIdle) return 'I';
  if ((state & kFrozenOrOnRealTimeLock) != 0) return 'D';
  return kLetters[static_cast<size_t>(std::bit_width(state & 0x7f))];
}

// Without a symbol, init_task is found by its name, "swapper/0".
GuestVirtual find_first_task(const LinuxKernel& kernel, const TaskLayout& layout) {
  if (const auto address = kernel.address_of("init_task")) return *address;
  const RecentPages memory(*kernel.memory, SIZE_MAX);
  StructReader reader(memory, kernel);
  for (const GuestVirtual name : search_kernel_data(kernel, "swapper")) {
    const GuestVirtual task = name - layout.comm.offset;
    if (reader.pointer(task, layout.leader) == task) return task;
  }
  fail("its kallsyms lacks the symbol 'init_task' (CONFIG_KALLSYMS_ALL)");
}

}  // namespace kvmprof::guest
