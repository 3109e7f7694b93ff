#include "host/running_processes.h"

#include <sys/mman.h>

#include <cerrno>

#include <fmt/core.h>

#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/targets.h"

namespace kvmprof::record {
namespace {

void describe_thread(int pid, int tid, int parent, const ProcessListener& listener) {
  const auto text = try_read_file(fmt::format("/proc/{}/task/{}/comm", pid, tid));
  if (!text) return;
  std::string_view name = *text;
  consume_suffix(name, "\n");
  listener.on_thread({.pid = pid,
                      .parent_pid = parent,
                      .tid = tid,
                      .parent_tid = parent,
                      .already_running = true});
  listener.on_name({.pid = pid, .tid = tid, .name = name});
}

perfdata::MmapRecord to_record(const ProcessMapping& mapping, int pid, int tid) {
  perfdata::MmapRecord map;
  map.pid = pid;
  map.tid = tid;
  map.start = mapping.range.start;
  map.size = mapping.range.size();
  map.file_offset = mapping.offset;
  map.executable = mapping.executable;
  map.is_mmap2 = true;
  map.inode = {
      .major = mapping.device_major, .minor = mapping.device_minor, .number = mapping.inode};
  map.protection = (mapping.readable ? PROT_READ : 0U) | (mapping.writable ? PROT_WRITE : 0U) |
                   (mapping.executable ? PROT_EXEC : 0U);
  map.flags = mapping.shared ? MAP_SHARED : MAP_PRIVATE;
  map.path = mapping.path.empty() ? std::string_view("//anon") : mapping.path;
  return map;
}

}  // namespace

bool describe_process(int pid, const ProcessListener& listener) {
  const auto parent = static_cast<int>(ProcessStatus(pid).number("PPid").value_or(0));
  describe_thread(pid, pid, parent, listener);
  std::vector<int> threads = threads_of(pid);
  std::erase(threads, pid);
  for (const int tid : threads) describe_thread(pid, tid, pid, listener);

  // A main thread that has ended shows no maps, but the others still do.
  threads.insert(threads.begin(), pid);
  for (const int tid : threads) {
    const auto text = try_read_file(fmt::format("/proc/{}/maps", tid));
    if (!text && errno == EACCES) return false;
    if (!text || text->empty()) continue;
    for (const ProcessMapping& mapping : parse_process_maps(*text)) {
      listener.on_map(to_record(mapping, pid, tid));
    }
    break;
  }
  return true;
}

}  // namespace kvmprof::record
