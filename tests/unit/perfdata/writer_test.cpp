#include "kvmprof/perfdata/write/writer.h"

#include <zstd.h>

#include <random>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "recordings.h"

namespace kvmprof::perfdata {
namespace {

Attr tick_attr() { return {.type = PERF_TYPE_TRACEPOINT, .config = 9}; }

constexpr auto kNative = std::endian::native;

constexpr std::string_view kFormat =
    "name: tick\nID: 9\nformat:\n"
    "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
    "\tfield:int count;\toffset:4;\tsize:4;\tsigned:1;\n"
    "\tfield:__data_loc char[] who;\toffset:8;\tsize:4;\tsigned:1;\n\n"
    "print fmt: \"count=%d who=%s\", REC->count, __get_str(who)\n";

Attr attr_with(uint64_t sample_type) {
  Attr attr{.sample_type = sample_type};
  attr.set(AttrFlag::SampleIdAll);
  return attr;
}

Record only_record(const ByteBuffer& bytes) {
  ByteReader reader(bytes);
  const Record record = take_record(reader).value_or(Record{});
  EXPECT_TRUE(reader.at_end());
  EXPECT_EQ(bytes.size() % 8, 0U);
  return record;
}

// The events differ in where their samples have the time.
Metadata two_events() {
  constexpr uint64_t kFields = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TIME;
  Metadata metadata;
  metadata.events = {
      {.attr = attr_with(kFields), .name = "one", .ids = {1}, .group_size = 2, .group_name = "g"},
      {.attr = attr_with(kFields | PERF_SAMPLE_TID), .name = "two", .ids = {2}}};
  // More than the record of an attr in a pipe can hold.
  for (uint64_t id = 3; id <= 10'000; ++id) metadata.events[1].ids.push_back(id);
  metadata.hostname = "host";
  metadata.tracing_data = make_tracing_data({.formats = {{"clock", std::string(kFormat)}}});
  return metadata;
}

ByteBuffer samples(const Metadata& metadata, size_t count) {
  ByteBuffer bytes;
  for (const uint64_t ip : count_up(count)) {
    Sample sample;
    sample.ip = ip;
    sample.time = ip + 1;
    sample.id = metadata.events[ip % 2].ids.back();
    encode_sample(sample, metadata.events[ip % 2].attr, bytes);
  }
  return bytes;
}

TEST(Writer, EachFormIsReadBackWhetherFinishedOrNot) {
  const Metadata metadata = two_events();
  for (unsigned form = 0; form < 8; ++form) {
    const bool pipe = (form & 1) != 0;
    const bool finished = (form & 2) != 0;
    const MemoryFile file;
    Writer writer(file.open(), {"test", pipe, form < 4 ? 0 : 1}, metadata);
    writer.finish_init();
    writer.write(samples(metadata, 20'000));
    ByteBuffer round_end;
    encode_record({.type = RecordType::FinishedRound}, round_end);
    writer.write(round_end);
    finished ? writer.finish(metadata) : writer.flush();
    EXPECT_EQ(writer.size(), read_file(file.path()).size());

    const Reading reading(file.path());
    EXPECT_EQ(reading.ips(), count_up(20'000)) << form;
    EXPECT_EQ(reading.records.back().event, 1);
    EXPECT_EQ(reading.statistics.records.contains(RecordType::Compressed), form >= 4);
    EXPECT_EQ(reading.diagnostics.empty(), pipe || finished) << reading.diagnostics;
    EXPECT_EQ(reading.metadata.hostname, "host");
    EXPECT_EQ(reading.metadata.events.at(0).group_name, "g");
    EXPECT_EQ(reading.metadata.events.at(1).name, "two");
    EXPECT_EQ(reading.metadata.events.at(1).leader, 0U);
    EXPECT_EQ(TracepointFormats(reading.metadata.tracing_data).name(tick_attr()), "clock:tick");
  }
}

TEST(Writer, AFullDiskLeavesWhatWasWrittenReadable) {
  const Metadata metadata = two_events();
  const UniqueFd disk(memfd_create("disk", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  Writer writer(UniqueFd(dup(disk.get())), {.name = "test"}, metadata);
  ASSERT_EQ(ftruncate(disk.get(), static_cast<off_t>(align_up(writer.size() + 50'000, 4096))), 0);
  ASSERT_EQ(fcntl(disk.get(), F_ADD_SEALS, F_SEAL_GROW), 0);
  writer.write(samples(metadata, 500));
  writer.flush();
  EXPECT_THROW(writer.write(samples(metadata, 20'000)), Error);
  EXPECT_THROW(writer.finish(metadata), Error);
  const Reading reading(path_of_fd(disk.get()));
  EXPECT_GE(reading.ips().size(), 500U);
  EXPECT_TRUE(reading.noted(kNeverFinished));
}

TEST(Writer, HeaderFeaturesAreReadBack) {
  Metadata metadata = two_events();
  metadata.build_ids = {{42, CpuMode::GuestKernel, BuildId(as_bytes("12345678")), "[guest]"}};
  metadata.cpu_counts = {2, 1};
  metadata.cpu_topology = {{"0-1"}, {"0-1"}, {"0", "1"}, {{0, 0, 0}, {1, 2, 3}}};
  metadata.caches = {{1, 64, 64, 8, "Data", "32K", "0"}};
  metadata.memory_topology = {4096, {{0, 65, {1, 1}}}};
  metadata.clock_data = {1, 2, 3};
  metadata.pmu_capabilities = {{"atom", {{"branches", "32"}}}};
  const MemoryFile file;
  Writer(file.open(), {}, metadata).finish(metadata);

  const Metadata read = Reading(file.path()).metadata;
  ASSERT_EQ(read.build_ids.size(), 1U);
  EXPECT_EQ(read.build_ids[0].machine, 42);
  EXPECT_EQ(read.build_ids[0].mode, CpuMode::GuestKernel);
  EXPECT_EQ(read.build_ids[0].build_id.hex(), "3132333435363738");
  EXPECT_EQ(read.cpu_topology.value_or(CpuTopology{}).cpus.at(1).die, 3);
  EXPECT_EQ(read.caches, metadata.caches);
  EXPECT_EQ(read.memory_topology.value_or(MemoryTopology{}).nodes.at(0).words, (Ips{1, 1}));
  EXPECT_EQ(read.clock_data.value_or(ClockData{}).clock_ns, 3U);
  EXPECT_EQ(read.pmu_capabilities.at(0).capabilities.at(0).value, "32");
}

// perf takes a record that gives nothing for an error.
TEST(Writer, EachCompressedRecordGivesSomethingEvenOfDataThatHardlyShrinks) {
  std::mt19937 random(1);  // NOLINT(cert-*,*-random-generator-seed): the same data each time
  ByteBuffer noise(400'000);
  for (std::byte& byte : noise) byte = static_cast<std::byte>(random() % 128);
  const MemoryFile file;
  Writer writer(file.open(), {"test", false, 1}, two_events());
  writer.finish_init();
  const size_t start = read_file(file.path()).size();
  writer.write(noise);
  writer.flush();

  const std::string written = read_file(file.path()).substr(start);
  const CHandle<ZSTD_DCtx, ZSTD_freeDCtx> stream(ZSTD_createDCtx());
  ByteBuffer expanded(noise.size());
  ZSTD_outBuffer out{expanded.data(), expanded.size(), 0};
  for (ByteReader records(as_bytes(written)); const auto record = take_record(records);) {
    ZSTD_inBuffer in{record->body.data(), record->body.size(), 0};
    const size_t before = out.pos;
    ZSTD_decompressStream(stream.get(), &out, &in);
    EXPECT_GT(out.pos, before);
  }
  EXPECT_TRUE(expanded == noise);
}

TEST(Extension, TravelsInManyRecordsAndKeepsItsPlaceInTime) {
  std::mt19937 random(1);  // NOLINT(cert-*,*-random-generator-seed): the same text each time
  GuestSymbolFiles files{.machine = 77, .modules = std::string(100'000, 'm')};
  while (files.kallsyms.size() < 1'000'000) files.kallsyms += std::to_string(random()) + " T f\n";
  ByteBuffer bytes;
  encode_extension(files, 2, bytes);
  EXPECT_LT(bytes.size(), 700'000U);

  const Metadata metadata = two_events();
  const MemoryFile file;
  Writer writer(file.open(), {}, metadata);
  writer.write(samples(metadata, 3));
  writer.write(bytes);
  // Parts that have lost their first.
  writer.write(Bytes(bytes).subspan(65'528));
  writer.finish(metadata);

  const Reading reading(file.path());
  ASSERT_EQ(reading.records.size(), 4U);
  EXPECT_TRUE(reading.noted(kDamagedRecords));
  const auto read = std::get<GuestSymbolFiles>(
      decode_extension(reading.records[2], kNative).value_or(Extension{}));
  EXPECT_EQ(read.machine, 77);
  EXPECT_TRUE(read.kallsyms == files.kallsyms && read.modules == files.modules);
}

// perf 7.3 warns of shorter ones.
TEST(Extension, EachRecordHasAtLeast80Bytes) {
  for (const size_t length : {0U, 30U, 65'480U, 65'490U}) {
    ByteBuffer bytes;
    VmDescription vm{.pid = 7};
    vm.helpers.resize(length / 8, {.pid = 9});
    encode_extension(vm, 0, bytes);
    for (ByteReader reader(bytes); const auto record = take_record(reader);) {
      EXPECT_GE(kRecordHeaderSize + record->body.size(), 80U) << length;
    }
    const MemoryFile file;
    Writer writer(file.open(), {}, two_events());
    writer.write(bytes);
    writer.finish(two_events());
    const Reading reading(file.path());
    const auto read = decode_extension(reading.records.at(0), kNative).value_or(FileIdentity{});
    EXPECT_EQ(std::get<VmDescription>(read).helpers.size(), vm.helpers.size());
  }
}

// The layout of docs/file-format.md.
std::optional<Extension> decode_kind(uint16_t kind, const Blob& fields) {
  Blob body{fields.order};
  body.text("KVMPROF!").u16(1).u16(kind).u32(0).u64(0).u32(fields.bytes.size()).text(fields.bytes);
  return decode_extension({.body = as_bytes(body.bytes)}, fields.order);
}

TEST(Extension, MayHaveFewerOrMoreFieldsThanWeKnow) {
  Blob fields{std::endian::big};
  fields.u32(12).u32(0).u32(3).text("web");
  auto vm = std::get<VmDescription>(decode_kind(1, fields).value_or(FileIdentity{}));
  EXPECT_EQ(vm.name, "web");
  EXPECT_TRUE(vm.vcpus.empty());

  fields.u32(0).u32(0).u32(1).u32(12).u32(0).u32(13).u32(99).u32(0).u32(0).text("later");
  vm = std::get<VmDescription>(decode_kind(1, fields).value_or(FileIdentity{}));
  EXPECT_EQ(vm.pid, 12);
  EXPECT_EQ(vm.vcpus.at(0).tid, 13);
}

TEST(Extension, RefusesAbsurdSizes) {
  EXPECT_FALSE(decode_kind(1, Blob().u32(12).u32(UINT32_MAX).u32(3).text("web")));
  EXPECT_FALSE(decode_kind(1, Blob().u32(12).u64(0).u64(0).u32(UINT32_MAX)));
}

TEST(Sample, DecodesEveryFieldInEitherOrderAndRefusesEveryShorterRecord) {
  Attr attr{.sample_type = 0x1ffff, .read_format = 0x1f, .sample_regs_user = 0b101};
  attr.branch_sample_type = PERF_SAMPLE_BRANCH_HW_INDEX;
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    Blob body{order};
    body.u64(1).u64(2).u32(3).u32(4).u64(5).u64(6).u64(1).u64(7).u32(8).u32(0).u64(9);
    body.u64(2).u64(0).u64(0).u64(100).u64(1).u64(0).u64(200).u64(2).u64(0);  // counters
    body.u64(1).u64(10).u32(4).text("raw!").u64(1).u64(0).text("", 24);  // chain, raw, branches
    body.u64(2).u64(11).u64(12).u64(8).text("stack", 8).u64(5).u64(13).u64(14);

    Sample sample;
    const Bytes bytes = as_bytes(body.bytes);
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(decode_sample({.body = bytes.first(size)}, attr, order, sample));
    }
    ASSERT_TRUE(decode_sample({.body = bytes}, attr, order, sample));
    EXPECT_EQ((Ips{sample.id, sample.ip, sample.time, sample.address, sample.stream_id,
                   sample.period, sample.callchain.u64(), sample.user_registers.at(8).u64(),
                   sample.weight, sample.data_source}),
              (Ips{1, 2, 5, 6, 7, 9, 10, 12, 13, 14}));
    EXPECT_EQ((std::vector{sample.pid, sample.tid, sample.cpu}), (std::vector{3, 4, 8}));
    EXPECT_EQ(as_text(sample.raw), "raw!");
    EXPECT_EQ(as_text(sample.user_stack), "stack");
    Ips counters;
    for (CounterCursor cursor(sample, attr); const auto counter = cursor.next();) {
      counters.insert(counters.end(), {counter->id, counter->value});
    }
    EXPECT_EQ(counters, (Ips{1, 100, 2, 200}));
  }
}

TEST(Sideband, EachKindIsReadBack) {
  const Attr attr = attr_with(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER);
  ByteBuffer bytes;
  const auto again = [&]<typename T>(const T& what) {
    bytes.clear();
    encode_sideband({{.tid = 5, .time = 6, .id = 7}, what}, attr, bytes);
    const Sideband read = decode_sideband(only_record(bytes), attr, kNative).value_or(Sideband{});
    EXPECT_TRUE(read.id.tid == 5 && read.id.time == 6 && read.id.id == 7);
    return std::get<T>(read.what);
  };
  const BuildId id(as_bytes("abc"));
  EXPECT_EQ(again(MmapRecord{.path = "12345678"}).path, "12345678");
  EXPECT_FALSE(again(MmapRecord{.executable = false}).executable);
  EXPECT_EQ(again(MmapRecord{.is_mmap2 = true, .inode = {1, 2, 3, 4}}).inode, (Inode{1, 2, 3, 4}));
  EXPECT_EQ(again(MmapRecord{.is_mmap2 = true, .build_id = id}).build_id.hex(), "616263");
  EXPECT_TRUE(again(CommRecord{.exec = true}).exec);
  EXPECT_EQ(again(TaskRecord{.exit = true, .parent_tid = 4}).parent_tid, 4);
  EXPECT_EQ(again(LostRecord{.only_samples = true, .count = 9}).count, 9U);
  EXPECT_EQ(again(SwitchRecord{.cpu_wide = true, .other_tid = 3}).other_tid, 3);
  EXPECT_TRUE(again(KsymbolRecord{.removed = true}).removed);
}

TEST(Tracepoints, PrintsFieldsThatLieInsideTheSample) {
  const TracepointFormats formats(two_events().tracing_data);
  const auto print = [&](uint32_t place) {
    const Blob raw = Blob{kNative}.u16(9).u16(0).u32(-3U).u32(place).text("a\nb", 4);
    Sample sample;
    sample.raw = as_bytes(raw.bytes);
    TextBuffer out;
    formats.print(tick_attr(), sample, out);
    return std::string(out.text());
  };
  EXPECT_EQ(print(4 << 16 | 12), "count=-3 who=a\\x0ab");
  EXPECT_EQ(print(4 << 16 | 6000), "[damaged fields]");
}

}  // namespace
}  // namespace kvmprof::perfdata
