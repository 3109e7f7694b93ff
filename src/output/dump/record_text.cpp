#include "dump/record_text.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {
namespace {

void print_record(const perfdata::MmapRecord& map, TextBuffer& out) {
  out.print("MMAP{} {}/{}: [{}({}) @ {}", map.is_mmap2 ? "2" : "", map.pid, map.tid,
            prefixed_hex(map.start), prefixed_hex(map.size), prefixed_hex(map.file_offset));
  if (!map.is_mmap2) return out.print("]: {} {}", map.executable ? 'x' : 'r', printable(map.path));
  if (map.build_id.empty()) {
    out.print(" {:02x}:{:02x} {} {}", map.inode.major, map.inode.minor, map.inode.number,
              map.inode.generation);
  } else {
    out.print(" <{}>", map.build_id.hex());
  }
  out.print("]: {} {}", rights_of(map), printable(map.path));
}

void print_record(const perfdata::CommRecord& comm, TextBuffer& out) {
  out.print("COMM{}: {}:{}/{}", comm.exec ? " exec" : "", printable(comm.name), comm.pid, comm.tid);
}

void print_record(const perfdata::TaskRecord& task, TextBuffer& out) {
  out.print("{}({}:{}):({}:{})", task.exit ? "EXIT" : "FORK", task.pid, task.tid, task.parent_pid,
            task.parent_tid);
}

void print_record(const perfdata::LostRecord& lost, TextBuffer& out) {
  out.print("LOST lost {}", lost.count);
}

void print_record(const perfdata::SwitchRecord& change, TextBuffer& out) {
  out.print("SWITCH{} {:11}", change.cpu_wide ? "_CPU_WIDE" : "",
            !change.out        ? "IN"
            : change.preempted ? "OUT preempt"
                               : "OUT");
  if (!change.cpu_wide) return;
  out.print("  {} pid/tid: {:5}/{:<5}", change.out ? "next" : "prev", change.other_pid,
            change.other_tid);
}

void print_record(const perfdata::KsymbolRecord& symbol, TextBuffer& out) {
  out.print("KSYMBOL addr {:x} len {} type {} flags {:#x} name {}", symbol.start, symbol.size,
            symbol.kind, symbol.removed ? 1 : 0, printable(symbol.name));
}

void print_record(const perfdata::CgroupRecord& cgroup, TextBuffer& out) {
  out.print("CGROUP cgroup: {} {}", cgroup.id, printable(cgroup.path));
}

void print_record(const perfdata::NamespacesRecord& spaces, TextBuffer& out) {
  constexpr size_t kLinksInLine = 4;
  out.print("NAMESPACES {}/{} - nr_namespaces: {}\n\t\t[", spaces.pid, spaces.tid, spaces.count);
  for (size_t index = 0; index < spaces.count; ++index) {
    if (index > 0) out.put(index % kLinksInLine == 0 ? ", \n\t\t " : ", ");
    out.print("{}/{}: {}/{}", index, perfdata::NamespacesRecord::kNames[index],
              spaces.links[index].device, prefixed_hex(spaces.links[index].inode));
  }
  out.put(']');
}

void print_poked_bytes(std::string_view age, Bytes bytes, TextBuffer& out) {
  constexpr size_t kBytesPerLine = 16;
  for (size_t at = 0; at < bytes.size(); ++at) {
    if (at % kBytesPerLine == 0) out.print("\n{:>15} bytes:", age);
    out.print(" {:02x}", std::to_integer<unsigned>(bytes[at]));
  }
}

void print_text_poke(ByteReader& in, const resolve::AddressSpace& kernel, TextBuffer& out) {
  const uint64_t address = in.u64();
  const uint16_t old_size = in.u16();
  const uint16_t new_size = in.u16();
  out.print(" {:x} ", address);
  const resolve::Mapping* const mapping = kernel.find(address);
  if (const auto hit =
          mapping ? mapping->dso->symbol_at(mapping->dso_offset_of(address)) : std::nullopt) {
    out.print("{}+{:#x}", printable(hit->symbol->name()), hit->offset);
  }
  out.print(" old len {} new len {}", old_size, new_size);
  print_poked_bytes("Old", in.bytes(old_size), out);
  print_poked_bytes("New", in.bytes(new_size), out);
}

void print_bpf_notice(ByteReader& in, TextBuffer& out) {
  const uint16_t type = in.u16();
  const uint16_t flags = in.u16();
  out.print(" type {}, flags {}, id {}", type, flags, in.u32());
}

void print_aux_notice(ByteReader& in, TextBuffer& out) {
  const auto [offset, size, flags] = std::array{in.u64(), in.u64(), in.u64()};
  out.print(" offset: {} size: {} flags: {} [{}{}{}]", prefixed_hex(offset), prefixed_hex(size),
            prefixed_hex(flags), flags & PERF_AUX_FLAG_TRUNCATED ? "T" : "",
            flags & PERF_AUX_FLAG_OVERWRITE ? "O" : "", flags & PERF_AUX_FLAG_PARTIAL ? "P" : "");
}

}  // namespace

void print_hex_row(Bytes bytes, size_t width, TextBuffer& out) {
  const Bytes row = bytes.first(std::min(width, bytes.size()));
  for (const std::byte byte : row) {
    out.put(' ');
    out.hex(std::to_integer<uint64_t>(byte), 2, '0');
  }
  out.repeat(' ', (3 * (width - row.size())) + 2);
  for (const char letter : as_text(row)) out.put(letter >= ' ' && letter <= '~' ? letter : '.');
  out.repeat(' ', width - row.size());
  out.put('\n');
}

std::string rights_of(const perfdata::MmapRecord& map) {
  if (!map.is_mmap2) return map.executable ? "--xp" : "---p";
  const auto right = [&](uint32_t bit, char letter) { return map.protection & bit ? letter : '-'; };
  return {right(PROT_READ, 'r'), right(PROT_WRITE, 'w'), right(PROT_EXEC, 'x'),
          map.flags & MAP_SHARED ? 's' : 'p'};
}

void print_sideband(const perfdata::Sideband& record, TextBuffer& out) {
  std::visit([&](const auto& what) { print_record(what, out); }, record.what);
}

bool print_kernel_notice(const resolve::ResolvedVerbatim& verbatim, std::endian order,
                         TextBuffer& out) {
  using perfdata::RecordType;
  ByteReader in(verbatim.record.body, order);
  TextBuffer details;
  switch (verbatim.record.type) {
    case RecordType::BpfEvent:
      print_bpf_notice(in, details);
      break;
    case RecordType::TextPoke:
      print_text_poke(in, *verbatim.host_kernel, details);
      break;
    case RecordType::Aux:
      print_aux_notice(in, details);
      break;
    case RecordType::ItraceStart: {
      const uint32_t pid = in.u32();
      details.print(" pid: {} tid: {}", pid, in.u32());
      break;
    }
    case RecordType::AuxOutputHwId:
      details.print(" hw_id: {}", prefixed_hex(in.u64()));
      break;
    default:
      return false;
  }
  if (in.ok()) out.print("{}{}", perfdata::record_type_name(verbatim.record.type), details.text());
  return in.ok();
}

}  // namespace kvmprof::output
