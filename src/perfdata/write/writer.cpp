#include "kvmprof/perfdata/write/writer.h"

#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "kvmprof/base/error.h"

#include "format/record_builder.h"
#include "header/feature_codec.h"
#include "header/file_header.h"

namespace kvmprof::perfdata {

namespace {

// Records gather up to this size before they are written. It is also the most that is compressed
// at once, which bounds what any compressed record expands to.
constexpr size_t kBufferSize = size_t{256} << 10;

// What a reader needs of the header if the recording is never finished.
bool is_vital(Feature feature) {
  constexpr std::array kVital = {
      Feature::TracingData,       Feature::BuildIds, Feature::Hostname,
      Feature::OsRelease,         Feature::Version,  Feature::Arch,
      Feature::CpuCounts,         Feature::CpuId,    Feature::CommandLine,
      Feature::EventDescriptions, Feature::Groups,   Feature::ClockData};
  return std::ranges::find(kVital, feature) != kVital.end();
}

std::vector<FeatureSection> sections_of(const Metadata& metadata, RawFeatures features) {
  for (FeatureSection& section : encode_features(metadata))
    features.try_emplace(section.feature, std::move(section.bytes));
  std::vector<FeatureSection> sections;
  for (auto& [feature, bytes] : features) sections.push_back({feature, std::move(bytes)});
  return sections;
}

void encode_attr_record(const Event& event, ByteBuffer& out) {
  constexpr size_t kMaxIds = (kMaxRecordBody - sizeof(Attr)) / 8;
  RecordBuilder record(out, RecordType::HeaderAttr);
  encode_attr(event.attr, record);
  record.bytes(std::as_bytes(std::span(event.ids).first(std::min(event.ids.size(), kMaxIds))));
  record.finish();
}

void encode_feature_record(uint64_t bit, Bytes section, ByteBuffer& out) {
  RecordBuilder record(out, RecordType::HeaderFeature);
  record.u64(bit);
  record.bytes(section);
  record.finish();
}

// The number that ends the list for perf 6.1 is that of the scheduler's domains for 7.3, which
// warns unless each CPU has an entry. So each has one, without domains.
void encode_end_of_features(const Metadata& metadata, ByteBuffer& out) {
  constexpr uint32_t kMaxCpus = (kMaxRecordBody / 8) - 2;
  RecordBuilder record(out, RecordType::HeaderFeature);
  record.u64(kFeatureCount);
  record.zeros(2 * sizeof(uint32_t));  // the version of schedstat, and the most domains of a CPU
  const uint32_t cpus = std::min(metadata.cpu_counts.value_or(CpuCounts()).online, kMaxCpus);
  for (uint32_t cpu = 0; cpu < cpus; ++cpu) record.fields(cpu, uint32_t{0});
  record.finish();
}

void encode_tracing_record(Bytes blob, ByteBuffer& out) {
  const size_t padded_size = align_up(blob.size(), 8);
  RecordBuilder record(out, RecordType::HeaderTracingData);
  record.u32(static_cast<uint32_t>(padded_size));
  record.finish();
  record.bytes(blob);
  record.zeros(padded_size - blob.size());
}

ByteBuffer encode_pipe_start(const Metadata& metadata, const RawFeatures& raw) {
  ByteBuffer out;
  ByteWriter(out).u64(kFileMagic);
  ByteWriter(out).u64(kPipeHeaderSize);
  for (const Event& event : metadata.events) encode_attr_record(event, out);
  for (const FeatureSection& section : sections_of(metadata, raw)) {
    if (section.feature == Feature::TracingData || section.feature == Feature::BuildIds) continue;
    if (sizeof(uint64_t) + section.bytes.size() <= kMaxRecordBody) {
      encode_feature_record(static_cast<uint64_t>(section.feature), section.bytes, out);
    } else {
      encode_inline_feature(section, out);
    }
  }
  // Without the number of CPUs, perf 7.3 fails at that record.
  if (metadata.cpu_counts) encode_end_of_features(metadata, out);
  if (!metadata.tracing_data.empty()) encode_tracing_record(metadata.tracing_data, out);
  for (const BuildIdEntry& entry : metadata.build_ids) {
    encode_build_id(entry, RecordType::HeaderBuildId, out);
  }
  return out;
}

ByteBuffer encode_file_start(const Metadata& metadata, FileHeader& header) {
  ByteBuffer bytes(sizeof header);
  ByteWriter out(bytes);
  for (const Event& event : metadata.events) out.bytes(std::as_bytes(std::span(event.ids)));
  header.attrs_offset = out.size();
  for (uint64_t ids_offset = sizeof header; const Event& event : metadata.events) {
    encode_attr(event.attr, out);
    out.u64(ids_offset);
    out.u64(event.ids.size() * 8);
    ids_offset += event.ids.size() * 8;
  }
  header.attrs_size = out.size() - header.attrs_offset;
  header.data_offset = out.size();
  out.patch(0, header);
  for (const FeatureSection& section : encode_features(metadata)) {
    if (is_vital(section.feature)) encode_inline_feature(section, bytes);
  }
  return bytes;
}

// It saves perf a pass over the file.
ByteBuffer encode_trace_index(std::span<const uint64_t> positions) {
  constexpr uint64_t kAuxtraceRecordSize = 48;
  ByteBuffer bytes;
  ByteWriter out(bytes);
  out.u64(positions.size());
  for (const uint64_t position : positions) {
    out.u64(position);
    out.u64(kAuxtraceRecordSize);
  }
  return bytes;
}

ByteBuffer encode_file_end(const Metadata& metadata, const RawFeatures& raw, FileHeader& header) {
  const std::vector<FeatureSection> sections = sections_of(metadata, raw);
  ByteBuffer bytes;
  ByteWriter out(bytes);
  uint64_t offset = header.data_offset + header.data_size + (sections.size() * kSectionSize);
  for (const FeatureSection& section : sections) {
    const auto bit = static_cast<size_t>(section.feature);
    header.features[bit / 64] |= uint64_t{1} << (bit % 64);
    out.u64(offset);
    out.u64(section.bytes.size());
    offset += section.bytes.size();
  }
  for (const FeatureSection& section : sections) out.bytes(section.bytes);
  header.event_types_offset = 0;
  return bytes;
}

}  // namespace

// One zstd stream for the whole recording, cut into records of the type that perf 6.1 knows.
class Writer::Compressor {
 public:
  explicit Compressor(int level) : context_(ZSTD_createCCtx()) {
    if (!context_) throw std::bad_alloc();
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, level);
    // The fastest levels would look back over only a few dozen stack copies, so they get 2 MiB.
    if (level < 3) {
      ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_windowLog, 21);
      ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_hashLog, 16);
    }
  }

  // What it returns can be expanded without anything that comes later.
  Bytes compress(Bytes plain) {
    records_.clear();
    // perf fails at a record that completes no block, so even one that hardly shrinks must fit.
    constexpr size_t kLargestBlock = size_t{63} << 10;
    ZSTD_outBuffer out{piece_.data(), piece_.size(), 0};
    for (size_t done = 0; done < plain.size(); done += kLargestBlock) {
      ZSTD_inBuffer in{&plain[done], std::min(kLargestBlock, plain.size() - done), 0};
      for (size_t left = 1; left > 0;) {
        left = ZSTD_compressStream2(context_.get(), &out, &in, ZSTD_e_flush);
        if (ZSTD_isError(left) != 0) fail("cannot compress records: {}", ZSTD_getErrorName(left));
        if (out.pos == out.size) add_record(std::exchange(out.pos, 0));
      }
    }
    if (out.pos > 0) add_record(out.pos);
    plain_bytes_ += plain.size();
    compressed_bytes_ += records_.size();
    return records_;
  }

  uint32_t ratio() const {
    const uint64_t compressed = std::max<uint64_t>(compressed_bytes_, 1);
    return static_cast<uint32_t>((plain_bytes_ + (compressed / 2)) / compressed);
  }

 private:
  void add_record(size_t size) {
    RecordBuilder record(records_, RecordType::Compressed);
    record.bytes(Bytes(piece_).first(size));
    // Padding would become part of the stream.
    record.finish_unaligned();
  }

  CHandle<ZSTD_CCtx, ZSTD_freeCCtx> context_;
  ByteBuffer piece_ = ByteBuffer(kMaxRecordBody);
  ByteBuffer records_;
  uint64_t plain_bytes_ = 0;
  uint64_t compressed_bytes_ = 0;
};

Writer::Writer(UniqueFd fd, Settings settings, const Metadata& metadata)
    : fd_(std::move(fd)), settings_(std::move(settings)), header_(std::make_unique<FileHeader>()) {
  const Metadata completed = with_compression(metadata);
  send(settings_.pipe_format ? encode_pipe_start(completed, settings_.raw_features)
                             : encode_file_start(completed, *header_));
  flush();
}

Writer::~Writer() = default;

void Writer::write(Bytes records) {
  take_back();
  if (buffer_.size() + records.size() > kBufferSize) flush();
  if (records.size() >= kBufferSize) return emit(records);
  ByteWriter(buffer_).bytes(records);
}

void Writer::finish_init() {
  RecordBuilder(buffer_, RecordType::FinishedInit).finish();
  flush();
  if (settings_.compression_level != 0)
    compressor_ = std::make_unique<Compressor>(settings_.compression_level);
}

void Writer::describe_trace(uint32_t kind, std::span<const uint64_t> info) {
  RecordBuilder record(buffer_, RecordType::AuxtraceInfo);
  record.fields(kind, uint32_t{0});
  record.bytes(std::as_bytes(info));
  record.finish();
  piece_positions_.emplace();
}

void Writer::write_trace(const AuxPiece& piece, std::span<const Bytes> runs) {
  take_back();
  emit(buffer_);
  buffer_.clear();
  uint64_t size = 0;
  for (const Bytes run : runs) size += run.size();
  const uint64_t padded_size = align_up(size, 8);
  ByteBuffer start;
  RecordBuilder record(start, RecordType::Auxtrace);
  record.fields(padded_size, piece.offset, piece.read_at_tsc, piece.buffer, piece.tid, piece.cpu,
                uint32_t{0});
  record.finish();
  if (!settings_.pipe_format) piece_positions_->push_back(written_);
  send(start);
  for (const Bytes run : runs) send(run);
  send(ByteBuffer(padded_size - size));
}

void Writer::flush() {
  emit(buffer_);
  buffer_.clear();
  // With a true size in the header, perf too can read a recording that is killed.
  header_->data_size = written_ - header_->data_offset;
  rewrite_header();
}

// The records are not compressed, since the stream could not go back.
void Writer::write_for_now(Bytes records) {
  emit(std::exchange(buffer_, {}));
  send(records);
  written_for_now_ += records.size();
  flush();
}

void Writer::take_back() {
  if (written_for_now_ == 0) return;
  written_ -= std::exchange(written_for_now_, 0);
  flush();
  const auto end = static_cast<off_t>(written_);
  if (ftruncate(fd_.get(), end) != 0 || lseek(fd_.get(), end, SEEK_SET) < 0) error_ = errno;
  check();
}

void Writer::finish(const Metadata& metadata) {
  take_back();
  flush();
  if (settings_.pipe_format) return;
  if (piece_positions_)
    settings_.raw_features[Feature::Auxtrace] = encode_trace_index(*piece_positions_);
  try {
    send(encode_file_end(with_compression(metadata), settings_.raw_features, *header_));
  } catch (const Error&) {
    // A reader of the unfinished file would take a part of the features for records.
    std::ignore = ftruncate(fd_.get(), static_cast<off_t>(written_));
    throw;
  }
  rewrite_header();
}

uint64_t Writer::size() const { return written_ + (compressor_ ? 0 : buffer_.size()); }

Metadata Writer::with_compression(Metadata metadata) const {
  metadata.directory_version.reset();
  metadata.compression.reset();
  if (settings_.compression_level != 0) {
    metadata.compression = {.level = static_cast<uint32_t>(settings_.compression_level),
                            .ratio = compressor_ ? compressor_->ratio() : 0,
                            .buffer_size = 2 * kBufferSize};
  }
  return metadata;
}

void Writer::emit(Bytes records) {
  if (!compressor_) return send(records);
  for (ByteReader rest(records); !rest.at_end();) {
    send(compressor_->compress(rest.bytes(std::min(rest.remaining(), kBufferSize))));
  }
}

// After a failure the output ends inside a record, so whatever followed would be misread.
void Writer::send(Bytes bytes) {
  if (error_ == 0 && !write_fully(fd_.get(), bytes)) error_ = errno;
  check();
  written_ += bytes.size();
}

void Writer::rewrite_header() {
  if (settings_.pipe_format) return;
  const auto bytes = std::bit_cast<std::array<std::byte, kFileHeaderSize>>(*header_);
  if (pwrite(fd_.get(), bytes.data(), bytes.size(), 0) < 0) error_ = errno;
  check();
}

void Writer::check() const {
  if (error_ == 0) return;
  errno = error_;
  fail_errno("cannot write {}", settings_.name);
}

}  // namespace kvmprof::perfdata
