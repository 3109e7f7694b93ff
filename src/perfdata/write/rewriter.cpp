#include "kvmprof/perfdata/write/rewriter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "kvmprof/base/address.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/perfdata/write/writer.h"

#include "extensions/envelope.h"
#include "format/record_builder.h"
#include "header/feature_codec.h"
#include "header/file_header.h"
#include "read/directory.h"

namespace kvmprof::perfdata {
namespace {

// Ctrl-C reaches the recorder at the pipe's other end too, which then finishes its recording.
class FirstInterruptIgnored {
 public:
  FirstInterruptIgnored() {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, &former_);
  }
  FirstInterruptIgnored(const FirstInterruptIgnored&) = delete;
  FirstInterruptIgnored& operator=(const FirstInterruptIgnored&) = delete;
  ~FirstInterruptIgnored() { sigaction(SIGINT, &former_, nullptr); }

 private:
  struct sigaction former_{};
};

UniqueFd save_pipe(Input& pipe) {
  const char* const chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  UniqueFd file(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file) file = UniqueFd(memfd_create("recording", MFD_CLOEXEC));
  const auto append = [&](Bytes bytes) {
    if (!write_fully(file.get(), bytes)) fail_errno("cannot keep {} in {}", pipe.name(), folder);
  };
  const FirstInterruptIgnored patience;
  ByteBuffer bytes = pipe.read(kPipeHeaderSize);
  append(bytes);
  // What is no recording may have no end. Its start lets the reader say what it is.
  if (ByteReader(bytes).u64() != kFileMagic) return file;
  bytes.resize(ChunkPool::kChunkSize);
  while (const size_t count = pipe.read_some(bytes)) append(Bytes(bytes).first(count));
  return file;
}

// Writer makes these anew from the metadata. A compressed record is followed by what it holds.
bool stands_for_header(const Record& record) {
  using enum RecordType;
  if (record.type == Extension) {
    const std::optional<Envelope> part = open_envelope(record.body, std::endian::native);
    return part && part->kind == kFeatureKind;
  }
  return record.type == HeaderAttr || record.type == HeaderTracingData ||
         record.type == HeaderBuildId || record.type == HeaderFeature ||
         record.type == Compressed || record.type == Compressed2;
}

RawFeatures features_of_file(const Input& input, const FileFacts& facts) {
  RawFeatures features;
  if (facts.unfinished || facts.data_size > input.size()) return features;
  const ByteBuffer bitmap = input.read_at(offsetof(FileHeader, features), 32);
  const ByteBuffer table = input.read_at(facts.data_offset + facts.data_size, 256 * kSectionSize);
  ByteReader words(bitmap);
  ByteReader entries(table);
  uint64_t budget = input.size();  // sections do not overlap
  for (uint64_t bit = 0, word = 0; bit < 256; ++bit, word >>= 1) {
    if (bit % 64 == 0) word = words.u64();
    if ((word & 1) == 0) continue;
    const FileSection section{entries.u64(), entries.u64()};
    if (!entries.ok() || section.size > budget) break;
    budget -= section.size;
    ByteBuffer bytes = input.read_at(section.offset, section.size);
    if (bytes.size() == section.size) features[static_cast<Feature>(bit)] = std::move(bytes);
  }
  return features;
}

RawFeatures features_of_pipe(RecordStream& records) {
  RawFeatures features;
  for (std::optional<Record> record; (record = records.next());) {
    if (record->type == RecordType::Sample || record->type == RecordType::FinishedInit) break;
    ByteReader body(record->body);
    const uint64_t bit = body.u64();
    if (record->type != RecordType::HeaderFeature || !body.ok() || bit > UINT8_MAX) continue;
    // Any other that is empty ends the list.
    const auto feature = static_cast<Feature>(bit);
    if (!body.at_end() || feature == Feature::BranchStack || feature == Feature::Stat)
      ByteWriter(features[feature]).bytes(body.rest());
  }
  // With this number kvmprof ends the list.
  if (!features.empty() && features.rbegin()->first == static_cast<Feature>(kFeatureCount))
    features.erase(static_cast<Feature>(kFeatureCount));
  return features;
}

// In a pipe, perf 6.1's script has named each event after its attr before it reads the features.
ByteBuffer name_updates(std::span<const Event> events) {
  constexpr uint64_t kName = 2;
  constexpr size_t kLongestName = 4096;
  ByteBuffer records;
  for (const Event& event : events) {
    if (event.ids.empty()) continue;
    RecordBuilder update(records, RecordType::EventUpdate);
    update.fields(kName, event.ids.front());
    update.c_string(event.name.substr(0, kLongestName));
    update.finish();
  }
  return records;
}

// The records of one file of a recording, from its start.
class RawRecords {
 public:
  RawRecords(Input input, bool has_header) : input_(std::move(input)) {
    if (MetadataBuilder header; has_header) read_file_header(input_, header);
  }

  const Input& input() const { return input_; }
  RecordStream& stream() { return stream_; }

 private:
  Input input_;
  std::shared_ptr<ChunkPool> pool_ = std::make_shared<ChunkPool>();
  RecordStream stream_{input_, std::endian::native, *pool_};
};

class RecordCopier {
 public:
  RecordCopier(Writer& writer, const Metadata& metadata, const RecordEdits& edits, bool has_rounds)
      : writer_(writer),
        metadata_(metadata),
        edits_(edits),
        waiting_(edits.additions),
        has_rounds_(has_rounds) {}

  void copy(RawRecords& records, Diagnostics& diagnostics) {
    FileSection trace_record;
    uint64_t trace_size = 0;
    records.stream().show_records_to([&](const Record& record, uint64_t offset) {
      if (record.type != RecordType::Auxtrace) return;
      trace_record = {offset, kRecordHeaderSize + record.body.size()};
      trace_size = ByteReader(record.body).u64();
    });
    while (const std::optional<Record> record = records.stream().next()) {
      if (!is_kept(*record)) continue;
      if (record->type == RecordType::Auxtrace) {
        traces_.push_back({writer_.size(), trace_record.size});
        copy_bytes(records.input(), range_of(trace_record.offset, trace_record.size + trace_size));
        continue;
      }
      encoded_.clear();
      encode_record(*record, encoded_);
      writer_.write(encoded_);
    }
    const EarlyEnd* const fault = metadata_.file.unfinished       ? &kNeverFinished
                                  : records.input().ended_early() ? &kCutShort
                                                                  : records.stream().fault();
    if (fault != nullptr) diagnostics.count(*fault, records.input().name());
  }

  void add_up_to(uint64_t time) {
    for (; !waiting_.empty() && waiting_.front().time <= time; waiting_ = waiting_.subspan(1))
      writer_.write(waiting_.front().records);
  }

  // The header's feature that tells where the AUXTRACE records lie.
  ByteBuffer trace_index() const {
    ByteBuffer section;
    ByteWriter(section).u64(traces_.size());
    ByteWriter(section).bytes(std::as_bytes(std::span(traces_)));
    return section;
  }

 private:
  bool is_kept(Record record) {
    if (record.type == RecordType::FinishedRound) return has_rounds_;
    if (!is_from_kernel(record.type)) return !stands_for_header(record);
    if (!index_.locate(record)) return true;
    add_up_to(record.time);
    if (!edits_.drops_map || (record.type != RecordType::Mmap && record.type != RecordType::Mmap2))
      return true;
    const auto map = decode_sideband(record, metadata_.events[record.event].attr, metadata_.order);
    return !map || !edits_.drops_map(std::get<MmapRecord>(map->what), record.time);
  }

  void copy_bytes(const Input& input, AddressRange part) {
    for (; !part.empty(); part.start += ChunkPool::kChunkSize)
      writer_.write(
          input.read_at(part.start, std::min<uint64_t>(part.size(), ChunkPool::kChunkSize)));
  }

  Writer& writer_;
  const Metadata& metadata_;
  const RecordEdits& edits_;
  std::span<const RecordEdits::Addition> waiting_;
  bool has_rounds_;
  EventIndex index_{metadata_.events};
  ByteBuffer encoded_;
  std::vector<FileSection> traces_;
};

}  // namespace

Rewriter::Rewriter(const std::string& path) : name_(path == "-" ? "standard input" : path) {
  Input input = open_input(path);
  file_ = input.is_file() ? UniqueFd(fcntl(input.fd(), F_DUPFD_CLOEXEC, 0)) : save_pipe(input);
}

UniqueFd Rewriter::reopen() const { return UniqueFd(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)); }

std::unique_ptr<RecordSource> Rewriter::read(Diagnostics& diagnostics) const {
  std::unique_ptr<RecordSource> source = open_recording(reopen(), name_, diagnostics);
  if (source->metadata().order != std::endian::native)
    fail("{} is in another byte order, which kvmprof reads but does not write", name_);
  if (source->metadata().directory_version && !is_directory(name_))
    fail("{} is only the header of a recording: name its folder instead", name_);
  return source;
}

void Rewriter::write(OutputFile& output, const Metadata& metadata, const RecordEdits& edits,
                     Diagnostics& diagnostics) const {
  RawRecords start({reopen(), printable(name_)}, true);
  RawFeatures features = metadata.file.pipe_format ? features_of_pipe(start.stream())
                                                   : features_of_file(start.input(), metadata.file);
  const bool has_traces = features.erase(Feature::Auxtrace) > 0;
  const size_t damaged = std::erase_if(features, [&](const auto& feature) {
    return static_cast<uint64_t>(feature.first) < kFeatureCount && !feature.second.empty() &&
           !metadata.file.has(feature.first);
  });
  if (damaged > 0) diagnostics.count(kDamagedFeatures, start.input().name(), damaged);
  // The first two speak of the original's form, and Writer takes the others from the metadata.
  for (const Feature feature :
       {Feature::Compression, Feature::DirectoryFormat, Feature::BuildIds, Feature::TracingData})
    features.erase(feature);
  if (is_directory(name_ + "/kcore_dir")) diagnostics.count(kKcoreNotCopied, start.input().name());
  if (output.is_stream()) {
    const size_t count = std::erase_if(features, [](const auto& feature) {
      return static_cast<uint64_t>(feature.first) >= kFeatureCount;
    });
    if (count > 0) diagnostics.count(kFeaturesNotForPipes, start.input().name(), count);
  }

  std::vector<std::string> streams = list_directory(name_);
  std::erase_if(streams, [](const std::string& name) { return !name.starts_with("data."); });
  Writer writer(output.take_fd(), {output.name(), output.is_stream(), 0, features}, metadata);
  if (output.is_stream() && !metadata.file.pipe_format) writer.write(name_updates(metadata.events));
  // A round says nothing of a directory's other streams.
  RecordCopier copier(writer, metadata, edits, streams.empty());
  RawRecords first({reopen(), printable(name_)}, true);
  copier.copy(first, diagnostics);
  for (const std::string& name : streams) {
    RawRecords more(open_directory_member(fmt::format("{}/{}", name_, name)), false);
    copier.copy(more, diagnostics);
  }
  copier.add_up_to(UINT64_MAX);
  if (has_traces) writer.set_raw_feature(Feature::Auxtrace, copier.trace_index());
  writer.finish(metadata);
}

}  // namespace kvmprof::perfdata
