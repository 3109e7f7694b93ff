#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kvmprof/base/bytes.h"

namespace kvmprof::perfdata {

enum class RecordType : uint32_t {
  Mmap = 1,
  Lost = 2,
  Comm = 3,
  Exit = 4,
  Throttle = 5,
  Unthrottle = 6,
  Fork = 7,
  Read = 8,
  Sample = 9,
  Mmap2 = 10,
  Aux = 11,
  ItraceStart = 12,
  LostSamples = 13,
  Switch = 14,
  SwitchCpuWide = 15,
  Namespaces = 16,
  Ksymbol = 17,
  BpfEvent = 18,
  Cgroup = 19,
  TextPoke = 20,
  AuxOutputHwId = 21,
  CallchainDeferred = 22,
  // Records from here on are made by tools, and have no sample id at their end.
  HeaderAttr = 64,
  Extension = 65,  // retired by perf, which skips it: see extension.h
  HeaderTracingData = 66,
  HeaderBuildId = 67,
  FinishedRound = 68,
  IdIndex = 69,
  AuxtraceInfo = 70,
  Auxtrace = 71,
  AuxtraceError = 72,
  ThreadMap = 73,
  CpuMap = 74,
  StatConfig = 75,
  Stat = 76,
  StatRound = 77,
  EventUpdate = 78,
  TimeConv = 79,
  HeaderFeature = 80,
  Compressed = 81,
  FinishedInit = 82,
  Compressed2 = 83,
  BpfMetadata = 84,
};

constexpr bool is_from_kernel(RecordType type) { return type < RecordType::HeaderAttr; }

// perf's name, such as "MMAP2"; empty for a type that we do not know.
std::string_view record_type_name(RecordType type);

enum class CpuMode : uint8_t {
  Unknown = 0,
  Kernel = 1,
  User = 2,
  Hypervisor = 3,
  GuestKernel = 4,
  GuestUser = 5,
};

constexpr bool is_guest(CpuMode mode) {
  return mode == CpuMode::GuestKernel || mode == CpuMode::GuestUser;
}
constexpr bool is_kernel(CpuMode mode) {
  return mode == CpuMode::Kernel || mode == CpuMode::GuestKernel;
}

// A record names a guest by its VMM's pid. These values name the other machines.
constexpr int32_t kHostMachine = -1;
constexpr int32_t kDefaultGuest = 0;

// A view of bytes that somebody else keeps alive.
struct Record {
  RecordType type{};
  uint16_t misc = 0;
  uint16_t event = 0;  // the index of the event whose attr lays it out
  uint64_t time = 0;   // zero when it has none
  Bytes body;          // what follows the 8-byte header

  CpuMode mode() const { return (misc & 7) <= 5 ? CpuMode(misc & 7) : CpuMode::Unknown; }
};
static_assert(sizeof(Record) == 32, "records are sorted by value");

constexpr size_t kRecordHeaderSize = 8;

// Appends the record with its header.
void encode_record(const Record& record, ByteBuffer& out);

// Takes the next record, without its event and time: see EventIndex. Unless a whole one follows,
// it gives nothing and leaves the reader where it was.
inline std::optional<Record> take_record(ByteReader& reader) {
  ByteReader ahead = reader;
  Record record;
  record.type = static_cast<RecordType>(ahead.u32());
  record.misc = ahead.u16();
  // A size below the header's wraps around, and so does not fit.
  record.body = ahead.bytes(uint64_t{ahead.u16()} - kRecordHeaderSize);
  if (!ahead.ok()) return std::nullopt;
  reader = ahead;
  return record;
}

}  // namespace kvmprof::perfdata
