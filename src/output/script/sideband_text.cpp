#include "script/sideband_text.h"

#include <sys/mman.h>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/text.h"

namespace kvmprof::output {
namespace {

// As printf's "%#x", which leaves zero bare.
std::string prefixed_hex(uint64_t value) { return value == 0 ? "0" : fmt::format("{:#x}", value); }

void print(const perfdata::MmapRecord& map, TextBuffer& out) {
  out.print("MMAP{} {}/{}: [{}({}) @ {}", map.is_mmap2 ? "2" : "", map.pid, map.tid,
            prefixed_hex(map.start), prefixed_hex(map.size), prefixed_hex(map.file_offset));
  if (!map.is_mmap2) return out.print("]: {} {}", map.executable ? 'x' : 'r', printable(map.path));
  if (map.build_id.empty()) {
    out.print(" {:02x}:{:02x} {} {}", map.inode.major, map.inode.minor, map.inode.number,
              map.inode.generation);
  } else {
    out.print(" <{}>", map.build_id.hex());
  }
  const auto right = [&](uint32_t bit, char letter) { return map.protection & bit ? letter : '-'; };
  out.print("]: {}{}{}{} {}", right(PROT_READ, 'r'), right(PROT_WRITE, 'w'), right(PROT_EXEC, 'x'),
            map.flags & MAP_SHARED ? 's' : 'p', printable(map.path));
}

void print(const perfdata::CommRecord& comm, TextBuffer& out) {
  out.print("COMM{}: {}:{}/{}", comm.exec ? " exec" : "", printable(comm.name), comm.pid, comm.tid);
}

void print(const perfdata::TaskRecord& task, TextBuffer& out) {
  out.print("{}({}:{}):({}:{})", task.exit ? "EXIT" : "FORK", task.pid, task.tid, task.parent_pid,
            task.parent_tid);
}

void print(const perfdata::LostRecord& lost, TextBuffer& out) {
  out.print("LOST lost {}", lost.count);
}

void print(const perfdata::SwitchRecord& change, TextBuffer& out) {
  out.print("SWITCH{} {:11}", change.cpu_wide ? "_CPU_WIDE" : "",
            !change.out        ? "IN"
            : change.preempted ? "OUT preempt"
                               : "OUT");
  if (!change.cpu_wide) return;
  out.print("  {} pid/tid: {:5}/{:<5}", change.out ? "next" : "prev", change.other_pid,
            change.other_tid);
}

void print(const perfdata::KsymbolRecord& symbol, TextBuffer& out) {
  out.print("KSYMBOL addr {:x} len {} type {} flags {:#x} name {}", symbol.start, symbol.size,
            symbol.kind, symbol.removed ? 1 : 0, printable(symbol.name));
}

}  // namespace

void print_sideband(const perfdata::Sideband& record, TextBuffer& out) {
  out.put("PERF_RECORD_");
  std::visit([&](const auto& what) { print(what, out); }, record.what);
  out.put('\n');
}

std::string_view misc_letters(const perfdata::Sideband& record) {
  return std::visit(
      Overloaded{[](const perfdata::MmapRecord& map) { return map.executable ? "" : "M"; },
                 [](const perfdata::CommRecord& comm) { return comm.exec ? "E" : ""; },
                 [](const perfdata::SwitchRecord& change) {
                   return !change.out ? "" : change.preempted ? "Sp" : "S";
                 },
                 [](const auto&) { return ""; }},
      record.what);
}

}  // namespace kvmprof::output
