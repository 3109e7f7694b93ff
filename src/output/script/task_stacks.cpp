#include "kvmprof/output/script/task_stacks.h"

#include "kvmprof/base/text.h"

#include "script/frame_text.h"

namespace kvmprof::output {
namespace {

std::string_view meaning_of_state(char state) {
  switch (state) {
    case 0:
      return "running";
    case 'R':
      return "waiting for a CPU";
    case 'D':
      return "uninterruptible";
    case 'T':
      return "stopped";
    case 't':
      return "stopped by a tracer";
    case 'P':
      return "parked";
    case 'I':
      return "idle";
    default:
      return "sleeping";
  }
}

// Rising tids, as "7 12-15".
void print_tids(std::span<const int32_t> tids, TextBuffer& out) {
  for (size_t first = 0, last = 0; first < tids.size(); first = ++last) {
    while (last + 1 < tids.size() && tids[last + 1] - 1 == tids[last]) ++last;
    out.print(" {}", tids[first]);
    if (last > first) out.print("-{}", tids[last]);
  }
}

void print_members(const analysis::TaskGroup& group, TextBuffer& out) {
  std::map<std::string_view, std::vector<int32_t>> tids_by_name;
  for (const resolve::Task& task : group.tasks) tids_by_name[*task.comm].push_back(task.guest_tid);
  for (const auto& [name, tids] : tids_by_name) {
    out.print("  {}:", name);
    print_tids(tids, out);
    out.put('\n');
  }
}

}  // namespace

void print_task_stacks(std::span<const analysis::TaskGroup> groups, resolve::SymbolStore& store,
                       TextBuffer& out) {
  FrameText text({Field::Sym, Field::Symoff, Field::Dso}, store);
  for (const analysis::TaskGroup& group : groups) {
    out.print("{} in state {} ({}):\n", count_of(group.tasks.size(), "task"),
              group.state == 0 ? 'R' : group.state, meaning_of_state(group.state));
    print_members(group, out);
    if (group.stack == resolve::StackId::Empty) {
      out.put(group.state == 0
                  ? "\tno stack: it was not running when vCPUs were held, or is paused\n"
                  : "\tno stack: it kept changing, or could not be read\n");
    }
    text.put_stack(group.stack, out);
    out.put('\n');
  }
}

}  // namespace kvmprof::output
