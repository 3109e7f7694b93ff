// Stand-ins for the two ends of the recorder, and a way to read what passed between them.
#pragma once

#include <linux/perf_event.h>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "kvmprof/base/overloaded.h"

#include "collect/record_sink.h"

namespace kvmprof::record {

using Lines = std::vector<std::string>;

// Their ids are 100, 101 and so on.
inline std::vector<perfdata::Event> make_events(size_t count) {
  std::vector<perfdata::Event> events(count);
  for (uint64_t id = 100; perfdata::Event& event : events) {
    event.attr.type = PERF_TYPE_TRACEPOINT;
    event.attr.sample_type =
        PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER;
    event.attr.set(perfdata::AttrFlag::SampleIdAll);
    event.attr.clock_id = CLOCK_MONOTONIC;
    event.ids = {id++};
  }
  return events;
}

inline std::string describe_extension(const perfdata::Extension& extension) {
  return std::visit(
      Overloaded{[](const perfdata::VmDescription& vm) { return "vm " + vm.name; },
                 [](const perfdata::GuestSymbolFiles& files) { return "symbols " + files.origin; },
                 [](const perfdata::FileIdentity& file) { return "identity " + file.path; },
                 [](const perfdata::FullRing& full) { return fmt::format("full {}", full.cpu); },
                 [](const perfdata::GuestSymbolTable& table) {
                   return fmt::format("table {} {}", table.number, table.kallsyms);
                 },
                 [](const perfdata::Heartbeat&) { return std::string("heartbeat"); },
                 [](const perfdata::RecordingTraits&) { return std::string("traits"); },
                 [](const auto&) { return std::string("extension"); }},
      extension);
}

// One line for each record: its time, its kind and what tells it from others of that kind.
inline Lines describe_records(Bytes records, const std::vector<perfdata::Event>& events) {
  Lines lines;
  for (ByteReader reader(records); auto record = perfdata::take_record(reader);) {
    std::string text(perfdata::record_type_name(record->type));
    if (record->type == perfdata::RecordType::Extension) {
      record->time = ByteReader(record->body).at(16).u64();
      text = describe_extension(perfdata::decode_extension(*record, std::endian::native).value());
    } else if (perfdata::is_from_kernel(record->type)) {
      perfdata::EventIndex(events).locate(*record);
    }
    if (perfdata::is_sideband(record->type)) {
      const auto what =
          perfdata::decode_sideband(*record, events[0].attr, std::endian::native)->what;
      if (const auto* map = std::get_if<perfdata::MmapRecord>(&what)) {
        text = fmt::format("map {} {}", map->pid, map->path);
      } else if (const auto* lost = std::get_if<perfdata::LostRecord>(&what)) {
        text += fmt::format(" {} of event {}", lost->count, record->event);
      }
    }
    lines.push_back(fmt::format("{} {}", record->time, text));
  }
  return lines;
}

class MemoryDestination : public Destination {
 public:
  void write(Bytes records) override { ByteWriter(written).bytes(records); }
  void finish_init() override {}
  void flush(RecordingContents& /*contents*/) override {}
  void finish(RecordingContents& /*contents*/) override {}
  uint64_t size() const override { return written.size(); }
  std::string name() const override { return "memory"; }

  ByteBuffer written;
};

struct SinkInMemory : testing::Test {
  // What was written since the last call.
  Lines take() { return describe_records(std::exchange(destination.written, {}), events); }

  std::vector<perfdata::Event> events = make_events(2);
  MemoryDestination destination;
  RecordSink sink{destination, events, false};
};

inline perfdata::Sample sample_at(uint64_t time, int32_t pid = 7, uint64_t ip = 0) {
  perfdata::Sample sample;
  sample.pid = sample.tid = pid;
  sample.time = time;
  sample.ip = ip;
  sample.mode = perfdata::CpuMode::User;
  return sample;
}

inline perfdata::TaskRecord fork_of(int32_t pid, int32_t parent = 1) {
  return {.pid = pid, .parent_pid = parent, .tid = pid, .parent_tid = parent};
}

inline perfdata::MmapRecord map_of(int32_t pid, std::string_view path, uint64_t start = 0x1000) {
  return {.pid = pid, .tid = pid, .start = start, .size = 0x1000, .is_mmap2 = true, .path = path};
}

}  // namespace kvmprof::record
