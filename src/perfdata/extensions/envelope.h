// How an extension of any length travels in records of type 65. See docs/file-format.md.
#pragma once

#include <cstdint>
#include <optional>

#include "kvmprof/base/bytes.h"

namespace kvmprof::perfdata {

// A header feature in the data stream. The other kinds are the alternatives of Extension.
constexpr uint16_t kFeatureKind = 0;
bool is_known_kind(uint16_t kind);

// One record's share of an extension.
struct Envelope {
  uint16_t kind = 0;
  uint64_t time = 0;
  bool continues = false;  // false in the first part
  bool more_follows = false;
  Bytes payload;
};

void write_envelopes(uint16_t kind, uint64_t time, Bytes payload, ByteBuffer& out);

// Gives nothing for a record that is not ours, or is of a version that we do not know.
std::optional<Envelope> open_envelope(Bytes body, std::endian order);

// Makes the body of one oversized record from the parts of an extension.
class EnvelopeJoiner {
 public:
  // Returns that body after the last part. Parts that lack their first or last are dropped.
  std::optional<ByteBuffer> add(const Envelope& part, Bytes body);
  uint64_t dropped_parts() const { return dropped_parts_ + parts_; }

 private:
  ByteBuffer body_;
  uint16_t kind_ = 0;
  uint64_t parts_ = 0;
  uint64_t dropped_parts_ = 0;
};

// What the compressed strings of a whole extension take once they are expanded.
uint64_t expanded_text_size(const Envelope& envelope, std::endian order);

}  // namespace kvmprof::perfdata
