#include "header/file_header.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/error.h"

namespace kvmprof::perfdata {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kHeaderSizeWithoutFeatures = 72;

struct Signature {
  std::string_view start;
  std::string_view verdict;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"\x1f\x8b", "is compressed with gzip: unpack it first, with gunzip"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd: unpack it first, with unzstd"},
    {"\3757zXZ\0"sv, "is compressed with xz: unpack it first, with unxz"},
    {"BZh", "is compressed with bzip2: unpack it first, with bunzip2"},
    {"\x04\x22\x4d\x18", "is compressed with lz4: unpack it first, with unlz4"},
    {"PK\3\4", "is a zip archive: unpack it first, with unzip"},
    {"\177ELF", "is an ELF file, not a recording: give the file that `record` wrote"},
    {"PERFFILE", "is in perf's oldest format, which kvmprof does not read: use perf itself"},
});

FileSection take_section(ByteReader& in) { return {in.u64(), in.u64()}; }

std::string_view verdict_on(std::string_view start) {
  if (start.empty()) return "is empty: nothing was recorded into it";
  for (const Signature& signature : kSignatures) {
    if (start.starts_with(signature.start)) return signature.verdict;
  }
  if ("PERFILE2"sv.starts_with(start.substr(0, 8))) return "is cut short inside its header";
  const auto is_text = [](unsigned char c) {
    return c >= ' ' || c == '\t' || c == '\n' || c == '\r';
  };
  if (std::ranges::all_of(start, is_text)) {
    return "is text, such as `perf script` prints, not a recording: give the file that `record` "
           "wrote";
  }
  return "is not a recording: it does not begin with PERFILE2";
}

// The bitmap is an array of longs, whose size matters if they are big-endian. Every writer sets
// the host name's bit, and that tells which size it had.
std::bitset<256> decode_bitmap(ByteReader in) {
  ByteReader first_word = in;
  const bool wide = (first_word.u64() >> static_cast<int>(Feature::Hostname) & 1) != 0 ||
                    (ByteReader(in).u32() >> static_cast<int>(Feature::Hostname) & 1) == 0;
  const size_t word_size = wide ? 8 : 4;
  std::bitset<256> bits;
  for (size_t shift = 0; shift < bits.size(); shift += 8 * word_size) {
    bits |= std::bitset<256>(in.word(word_size)) << shift;
  }
  return bits;
}

// Sections do not overlap, so together they are no larger than the file.
class SectionReader {
 public:
  explicit SectionReader(const Input& input) : input_(input), budget_(input.size()) {}

  std::optional<ByteBuffer> read(FileSection section) {
    if (section.size > budget_) return std::nullopt;
    ByteBuffer bytes = input_.read_at(section.offset, section.size);
    budget_ -= bytes.size();
    if (bytes.size() < section.size) return std::nullopt;
    return bytes;
  }

 private:
  const Input& input_;
  uint64_t budget_;
};

bool read_events(const Input& input, FileSection attrs, uint64_t entry_size,
                 MetadataBuilder& builder) {
  const std::endian order = builder.metadata().order;
  SectionReader sections(input);
  const std::optional<ByteBuffer> table = sections.read(attrs);
  if (!table || entry_size < kSmallestAttr + kSectionSize) return false;
  for (ByteReader in(*table, order); in.remaining() >= entry_size;) {
    const Attr attr = decode_attr(in.take(entry_size - kSectionSize));
    const std::optional<ByteBuffer> ids = sections.read(take_section(in));
    if (!ids || !builder.add_event(attr, ByteReader(*ids, order))) return false;
  }
  return true;
}

void read_features(const Input& input, const std::bitset<256>& bits, uint64_t offset,
                   MetadataBuilder& builder) {
  const std::endian order = builder.metadata().order;
  const ByteBuffer table = input.read_at(offset, bits.count() * kSectionSize);
  ByteReader entries(table, order);
  SectionReader sections(input);
  // After a section that makes no sense the rest are in doubt too, and perf gives up on them.
  bool trusted = true;
  for (size_t bit = 0; bit < bits.size(); ++bit) {
    if (!bits[bit]) continue;
    const std::optional<ByteBuffer> bytes = sections.read(take_section(entries));
    if (trusted && bytes && entries.ok()) {
      trusted = builder.add_feature(bit, ByteReader(*bytes, order));
    } else {
      builder.count_lost_feature();
    }
  }
}

void read_sections(Input& input, uint64_t header_size, MetadataBuilder& builder) {
  FileFacts& file = builder.metadata().file;
  const ByteBuffer bytes = input.read(std::min(header_size, kFileHeaderSize) - kPipeHeaderSize);
  ByteReader header(bytes, builder.metadata().order);
  const uint64_t entry_size = header.u64();
  const FileSection attrs = take_section(header);
  const FileSection data = take_section(header);
  const FileSection event_types = take_section(header);
  const std::bitset<256> features =
      header_size >= kFileHeaderSize ? decode_bitmap(header.take(32)) : 0;
  if (!header.ok()) fail("{} is cut short inside its header", input.name());
  if (!read_events(input, attrs, entry_size, builder)) {
    fail("{} is damaged or cut short: its list of events cannot be read", input.name());
  }

  file.data_offset = data.offset;
  file.data_size = data.size;
  file.unfinished = data.size == 0 || event_types.offset == kUnfinishedMark;
  input.select(data.offset, file.unfinished ? UINT64_MAX : data.size);
  if (!file.unfinished && data.size <= input.size() - input.position()) {
    read_features(input, features, data.offset + data.size, builder);
  }
}

}  // namespace

void read_file_header(Input& input, MetadataBuilder& builder) {
  Metadata& metadata = builder.metadata();
  const ByteBuffer start = input.read(kPipeHeaderSize);
  const bool little = ByteReader(start, std::endian::little).u64() == kFileMagic;
  metadata.order = little ? std::endian::little : std::endian::big;
  metadata.file.modified = input.modified();
  if (input.is_file()) metadata.file.modified_ns = input.modified_ns();

  ByteReader in(start, metadata.order);
  const uint64_t magic = in.u64();
  const uint64_t header_size = in.u64();
  if (magic != kFileMagic || !in.ok()) fail("{} {}", input.name(), verdict_on(as_text(start)));
  metadata.file.pipe_format = header_size == kPipeHeaderSize;
  if (metadata.file.pipe_format) return;
  if (header_size < kHeaderSizeWithoutFeatures) {
    fail("{} is damaged: its header claims a size of {} bytes", input.name(), header_size);
  }
  if (!input.is_file()) {
    fail(
        "{} is a pipe, but holds a recording in file form: name the file with -i, or record with "
        "`-o -`",
        input.name());
  }
  read_sections(input, header_size, builder);
}

}  // namespace kvmprof::perfdata
