#include "dump/tool_record_dump.h"

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "kvmprof/base/choices.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/read/verbatim.h"

#include "dump/record_text.h"

namespace kvmprof::output {
namespace {

int64_t signed_word(ByteReader& in) { return static_cast<int64_t>(in.u64()); }

// A second table, with a row for each id, follows when any of them is a guest's.
void dump_id_index(ByteReader& in, TextBuffer& out) {
  constexpr size_t kRowSize = 32;
  constexpr size_t kGuestRowSize = 16;
  const uint64_t count = in.checked_count(in.u64(), kRowSize);
  ByteReader rows = in.take(count * kRowSize);
  const bool has_guests = in.remaining() >= count * kGuestRowSize;
  out.print(" nr: {}\n", count);
  while (!rows.at_end()) {
    out.print(" ... id: {}", rows.u64());
    out.print("  idx: {}", rows.u64());
    out.print("  cpu: {}", signed_word(rows));
    out.print("  tid: {}", signed_word(rows));
    if (has_guests) {
      out.print("  machine_pid: {}", signed_word(in));
      out.print("  vcpu: {}", in.u64());
    }
    out.put('\n');
  }
}

void dump_thread_map(ByteReader& in, TextBuffer& out) {
  constexpr size_t kCommSize = 16;
  const uint64_t count = in.checked_count(in.u64(), 8 + kCommSize);
  out.print(" nr: {} thread{}: ", count, count > 1 ? "s" : "");
  for (uint64_t index = 0; index < count; ++index) {
    out.print("{}{}", index > 0 ? ", " : "", static_cast<int32_t>(in.u64()));
    in.skip(kCommSize);
  }
  out.put('\n');
}

// A list, a mask or a range, as the first and last of each run. -1 stands for any CPU.
std::vector<std::pair<int, int>> take_cpu_map(ByteReader& in) {
  enum Form : uint8_t { List, Mask, Range };
  std::vector<std::pair<int, int>> runs;
  const auto add = [&](int cpu) {
    if (runs.empty() || runs.back().second + 1 != cpu) runs.emplace_back(cpu, cpu);
    runs.back().second = cpu;
  };
  const uint16_t form = in.u16();
  if (form == List) {
    for (uint64_t left = in.checked_count(in.u16(), 2); left > 0; --left) add(in.i16());
  } else if (form == Mask) {
    const uint16_t words = in.u16();
    const int word_size = in.u16() == 4 ? 4 : 8;
    if (word_size == 8) in.skip(4);
    for (int index = 0; index < words && in.ok(); ++index) {
      for (uint64_t word = in.word(static_cast<size_t>(word_size)); word != 0; word &= word - 1)
        add((index * word_size * 8) + std::countr_zero(word));
    }
  } else if (form == Range) {
    if (in.u8() != 0) add(-1);
    in.skip(1);
    add(in.u16());
    runs.back().second = in.u16();
  } else {
    in.fail();
  }
  return runs;
}

void dump_cpu_map(ByteReader& in, TextBuffer& out) {
  std::string_view comma;
  for (const auto& [first, last] : take_cpu_map(in)) {
    out.print("{}{}", std::exchange(comma, ","), first);
    if (last > first) out.print("-{}", last);
  }
  out.put('\n');
}

void dump_event_update(ByteReader& in, TextBuffer& out) {
  enum Subject : uint8_t { Unit, Scale, Name, Cpus };
  const uint64_t subject = in.u64();
  out.print("\n... id:    {}\n... ", in.u64());
  if (subject == Unit || subject == Name) {
    out.print("{}:  {}\n", subject == Unit ? "unit" : "name",
              printable(in.padded_string(in.remaining())));
  } else if (subject == Scale) {
    out.print("scale: {:f}\n", std::bit_cast<double>(in.u64()));
  } else {
    subject == Cpus ? dump_cpu_map(in, out) : out.put("unknown type\n");
  }
}

void dump_time_conversion(ByteReader& in, TextBuffer& out) {
  out.put('\n');
  // The spelling is perf's, which people search for.
  for (const char* const name : {"Time Shift", "Time Muliplier", "Time Zero"})
    out.print("... {:15} {}\n", name, in.u64());
  if (in.at_end()) return;
  out.print("... Time Cycles     {}\n", in.u64());
  out.print("... Time Mask       {}\n", prefixed_hex(in.u64()));
  for (const char* const name : {"Cap Time Zero", "Cap Time Short"})
    out.print("... {:15} {}\n", name, in.u8());
}

void dump_stat_settings(ByteReader& in, TextBuffer& out) {
  std::array<uint64_t, 3> by_tag{};
  for (uint64_t left = in.checked_count(in.u64(), 16); left > 0; --left) {
    const auto [tag, value] = std::array{in.u64(), in.u64()};
    if (tag < by_tag.size()) by_tag[tag] = value;
  }
  const auto [aggregation, interval, scale] = by_tag;
  out.print("\n... aggr_mode {}\n... scale     {}\n... interval  {}\n", aggregation, scale,
            interval);
}

void dump_stat_value(ByteReader& in, TextBuffer& out) {
  const uint64_t id = in.u64();
  const auto [cpu, thread] = std::array{in.i32(), in.i32()};
  const auto [value, enabled, running] = std::array{in.u64(), in.u64(), in.u64()};
  out.print("\n... id {}, cpu {}, thread {}\n... value {}, enabled {}, running {}\n", id, cpu,
            thread, value, enabled, running);
}

void dump_stat_round(ByteReader& in, TextBuffer& out) {
  const bool is_last = in.u64() == 1;
  out.print("\n... time {}, type {}\n", in.u64(), is_last ? "FINAL" : "INTERVAL");
}

// Of Intel PT, as many as the writer knew. The table tells which are masks.
void dump_trace_settings(ByteReader& in, TextBuffer& out) {
  constexpr uint32_t kIntelPt = 1;
  static constexpr auto kSettings = std::to_array<Choice<bool>>({{"PMU Type", false},
                                                                 {"Time Shift", false},
                                                                 {"Time Muliplier", false},
                                                                 {"Time Zero", false},
                                                                 {"Cap Time Zero", false},
                                                                 {"TSC bit", true},
                                                                 {"NoRETComp bit", true},
                                                                 {"Have sched_switch", false},
                                                                 {"Snapshot mode", false},
                                                                 {"Per-cpu maps", false},
                                                                 {"MTC bit", true},
                                                                 {"MTC freq bits", true},
                                                                 {"TSC:CTC numerator", false},
                                                                 {"TSC:CTC denominator", false},
                                                                 {"CYC bit", true},
                                                                 {"Max non-turbo ratio", false},
                                                                 {"Filter string len.", false}});
  const uint32_t kind = in.u32();
  in.u32();
  out.print(" type: {}\n", kind);
  for (const auto& [name, is_mask] : kSettings) {
    if (kind != kIntelPt || in.at_end()) return;
    out.print("  {:19} {}\n", name, is_mask ? prefixed_hex(in.u64()) : std::to_string(in.u64()));
  }
}

void dump_trace_piece(ByteReader& in, TextBuffer& out) {
  const auto [size, offset, reference] = std::array{in.u64(), in.u64(), in.u64()};
  const uint32_t index = in.u32();
  const auto [tid, cpu] = std::array{in.i32(), in.i32()};
  out.print(" size: {}  offset: {}  ref: {}  idx: {}  tid: {}  cpu: {}\n", prefixed_hex(size),
            prefixed_hex(offset), prefixed_hex(reference), index, tid, cpu);
}

void dump_extension(const perfdata::Record& record, std::endian order, TextBuffer& out) {
  const auto label = perfdata::label_of_extension(record, order);
  if (!label) return;
  out.print(": kvmprof {} kind: {} time: {}{}\n", label->name.empty() ? "unknown" : label->name,
            label->kind, label->time, label->continues ? " (continued)" : "");
}

}  // namespace

bool dump_tool_record(const perfdata::Record& record, std::endian order, TextBuffer& out) {
  using perfdata::RecordType;
  ByteReader in(record.body, order);
  switch (record.type) {
    case RecordType::Extension:
      dump_extension(record, order, out);
      break;
    case RecordType::IdIndex:
      dump_id_index(in, out);
      break;
    case RecordType::AuxtraceInfo:
      dump_trace_settings(in, out);
      break;
    case RecordType::Auxtrace:
      dump_trace_piece(in, out);
      break;
    case RecordType::ThreadMap:
      dump_thread_map(in, out);
      break;
    case RecordType::CpuMap:
      out.put(": ");
      dump_cpu_map(in, out);
      break;
    case RecordType::StatConfig:
      dump_stat_settings(in, out);
      break;
    case RecordType::Stat:
      dump_stat_value(in, out);
      break;
    case RecordType::StatRound:
      dump_stat_round(in, out);
      break;
    case RecordType::EventUpdate:
      dump_event_update(in, out);
      break;
    case RecordType::TimeConv:
      dump_time_conversion(in, out);
      break;
    default:
      break;
  }
  return in.ok();
}

}  // namespace kvmprof::output
