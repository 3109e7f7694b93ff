#include "kvmprof/output/report/task_tree.h"

#include <sys/mman.h>

#include <algorithm>
#include <ranges>

#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/jit/runtime_files.h"

#include "dump/record_text.h"

namespace kvmprof::output {

TaskTree::TaskTree(bool with_maps) : with_maps_(with_maps) { node(0, 0).comm = "swapper"; }

void TaskTree::on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                           Name /*comm*/) {
  if (perfdata::is_guest(record.mode())) return;
  if (const auto* const comm = std::get_if<perfdata::CommRecord>(&decoded.what)) {
    node(comm->pid, comm->tid).comm = printable(comm->name);
  } else if (const auto* const task = std::get_if<perfdata::TaskRecord>(&decoded.what)) {
    if (!task->exit) add_child(*task);
  } else if (const auto* const map = std::get_if<perfdata::MmapRecord>(&decoded.what)) {
    if (with_maps_ && map->mode != perfdata::CpuMode::Kernel) add_map(*map);
  }
}

// The reference lasts until the next call.
TaskTree::Node& TaskTree::node(int32_t pid, int32_t tid) {
  if (const auto found = nodes_.find(tid); found != nodes_.end()) return found->second;
  auto maps =
      pid == tid || pid == -1 ? std::make_shared<resolve::AddressSpace>() : node(pid, pid).maps;
  return nodes_[tid] = {.pid = pid, .maps = std::move(maps)};
}

void TaskTree::add_child(const perfdata::TaskRecord& task) {
  // A parent in another process than the record says is left over from a lost exit.
  if (node(task.parent_pid, task.parent_tid).pid != task.parent_pid) nodes_.erase(task.parent_tid);
  const Node parent = node(task.parent_pid, task.parent_tid);
  nodes_.erase(task.tid);
  Node& child = node(task.pid, task.tid);
  child.parent = task.parent_tid;
  child.comm = parent.comm;
  if (task.pid == task.tid && !task.already_running) *child.maps = *parent.maps;
}

// However a mapping is cut later, its offset stays ahead of its start by the index of its facts.
void TaskTree::add_map(const perfdata::MmapRecord& map) {
  const bool is_code = map.is_mmap2 ? (map.protection & PROT_EXEC) != 0 : map.executable;
  node(map.pid, map.tid)
      .maps->map({.range = range_of(map.start, map.size), .dso_offset = map.start + facts_.size()});
  facts_.push_back({.start = map.start,
                    .file_offset = map.path == symbols::kVdsoName ? 0 : map.file_offset,
                    .inode = map.inode.number,
                    .rights = rights_of(map),
                    .path = is_code && symbols::is_anonymous(map.path)
                                ? symbols::jit_map_path(map.pid)
                                : printable(map.path)});
}

void TaskTree::print(Output& out) const {
  // perf takes the threads as its hash table has them, and each brings its ancestors along.
  const auto keys = std::views::keys(nodes_);
  std::vector<int32_t> tids(keys.begin(), keys.end());
  std::ranges::sort(tids, {}, [](int32_t tid) { return std::pair(tid & 255, tid); });

  absl::flat_hash_map<int32_t, std::vector<int32_t>> children;
  absl::flat_hash_map<int32_t, int32_t> brought_by;
  std::vector<int32_t> roots;
  for (const int32_t first : tids) {
    for (int32_t tid = first; brought_by.try_emplace(tid, first).second;) {
      const int32_t parent = nodes_.at(tid).parent;
      // A tid that was used again can make a thread its own ancestor.
      const auto met = brought_by.find(parent);
      if (parent == -1 || !nodes_.contains(parent) ||
          (met != brought_by.end() && met->second == first)) {
        roots.push_back(tid);
        break;
      }
      children[parent].push_back(tid);
      tid = parent;
    }
  }

  out.print("# {:>8} {:>8} {:>8}  comm\n", "pid", "tid", "ppid");
  std::vector<std::pair<int32_t, size_t>> to_print;
  for (const int32_t root : roots | std::views::reverse) to_print.emplace_back(root, 0);
  while (!to_print.empty()) {
    const auto [tid, depth] = to_print.back();
    to_print.pop_back();
    print_node(tid, depth, out);
    for (const int32_t child : children[tid] | std::views::reverse)
      to_print.emplace_back(child, depth + 1);
  }
}

void TaskTree::print_node(int32_t tid, size_t depth, Output& out) const {
  constexpr size_t kDeepestIndent = 256;
  const Node& thread = nodes_.at(tid);
  const std::string start = fmt::format("  {:8} {:8} {:8} |{:{}}", thread.pid, tid, thread.parent,
                                        "", std::min(depth, kDeepestIndent));
  out.print("{}{}\n", start, thread.comm.empty() ? perfdata::nameless_comm(tid) : thread.comm);
  thread.maps->for_each([&](const resolve::Mapping& mapping) {
    const MapFacts& facts = facts_[mapping.dso_offset - mapping.range.start];
    out.print("{:{}}  {:x}-{:x} {} {:08x} {} {}\n", "", start.size(), mapping.range.start,
              mapping.range.end, facts.rights,
              facts.file_offset + (mapping.range.start - facts.start), facts.inode, facts.path);
    out.flush_if_full();
  });
  out.flush_if_full();
}

}  // namespace kvmprof::output
