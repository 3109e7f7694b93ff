#include "files/eh_frame_remains.h"

#include <map>

namespace kvmprof::guest {
namespace {

// After its length: the id of a CIE, version 1, no augmentation, two factors and a register.
constexpr std::array<uint8_t, 9> kIdleCie{0, 0, 0, 0, 1, 0, 1, 0x78, 16};
// The largest programs have half as many functions.
constexpr size_t kMaxEntries = 1 << 20;
constexpr uint64_t kSmallestGap = sizeof(uint32_t) + kIdleCie.size();

class WholeEntries {
 public:
  explicit WholeEntries(const FilePart& frames) : frames_(frames) {}

  // Takes the entries from `position` up to a hole, the end, or one that it has.
  void follow(uint64_t position) {
    for (Bytes entry = entry_at(position);
         !entry.empty() && !found_.contains(position) && found_.size() < kMaxEntries;) {
      found_[position] = entry;
      position += entry.size();
      entry = entry_at(position);
    }
  }

  ByteBuffer join() {
    // A CIE may be the first whole entry after a hole, where no search table leads.
    for (const auto& [position, entry] : found_) {
      if (const uint64_t cie = cie_of(position, entry); is_cie(entry_at(cie))) follow(cie);
    }
    ByteBuffer joined;
    ByteWriter out(joined);
    for (const auto& [position, entry] : found_) {
      const bool fits = position == out.size() || position >= out.size() + kSmallestGap;
      if (!fits || !is_cie(entry_at(cie_of(position, entry)))) continue;
      if (position > out.size()) {
        // A CIE that nothing refers to, padded with DW_CFA_nop.
        out.u32(static_cast<uint32_t>(position - out.size() - sizeof(uint32_t)));
        out.bytes(bytes_of(kIdleCie));
        out.zeros(position - out.size());
      }
      out.bytes(entry);
    }
    if (!joined.empty()) out.u32(0);
    return joined;
  }

 private:
  Bytes entry_at(uint64_t position) const {
    const uint64_t length = ByteReader(frames_.at(position, sizeof(uint32_t))).u32();
    return length > sizeof(uint32_t) ? frames_.at(position, sizeof(uint32_t) + length) : Bytes();
  }

  static uint32_t cie_distance(Bytes entry) { return ByteReader(entry).at(sizeof(uint32_t)).u32(); }
  static bool is_cie(Bytes entry) { return !entry.empty() && cie_distance(entry) == 0; }
  static uint64_t cie_of(uint64_t position, Bytes entry) {
    return is_cie(entry) ? position : position + sizeof(uint32_t) - cie_distance(entry);
  }

  const FilePart& frames_;
  std::map<uint64_t, Bytes> found_;  // by position
};

}  // namespace

ByteBuffer mend_eh_frame(const FilePart& frames, const FilePart& search_table, uint64_t distance) {
  WholeEntries entries(frames);
  entries.follow(0);
  // Version 1, with the encodings that all linkers use: a count, and then pairs of distances from
  // the table's start to a function and to its entry.
  constexpr std::string_view kUsualHeader = "\x01\x1b\x03\x3b";
  constexpr uint64_t kFirstPair = 12;
  if (as_text(search_table.at(0, kUsualHeader.size())) == kUsualHeader) {
    for (uint64_t pair = kFirstPair; pair < search_table.bytes.size(); pair += 8) {
      const Bytes entry = search_table.at(pair + 4, 4);
      if (!entry.empty()) entries.follow(distance + static_cast<uint64_t>(ByteReader(entry).i32()));
    }
  }
  return entries.join();
}

}  // namespace kvmprof::guest
