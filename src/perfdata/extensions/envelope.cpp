#include "extensions/envelope.h"

#include <algorithm>
#include <utility>

#include "format/record_builder.h"

namespace kvmprof::perfdata {
namespace {

// A genuine record of type 65 has an event's config here, which is a small number.
constexpr std::string_view kMagic = "KVMPROF!";
constexpr uint16_t kVersion = 1;
constexpr size_t kHeaderSize = 24;
constexpr size_t kMaxPayload = kMaxRecordBody - kHeaderSize;
// perf 7.3 warns of a record that is shorter than the 80 bytes which the type once had.
constexpr size_t kMinPayload = 80 - kRecordHeaderSize - kHeaderSize;
constexpr size_t kMaxJoinedSize = size_t{256} << 20;

constexpr uint8_t kMoreFollows = 1;
constexpr uint8_t kContinues = 2;

}  // namespace

void write_envelopes(uint16_t kind, uint64_t time, Bytes payload, ByteBuffer& out) {
  ByteReader rest(payload);
  do {
    const bool first = rest.position() == 0;
    const Bytes part = rest.bytes(std::min(rest.remaining(), kMaxPayload));
    RecordBuilder record(out, RecordType::Extension);
    record.bytes(as_bytes(kMagic));
    record.fields(kVersion, kind);
    record.u8((first ? 0 : kContinues) | (rest.at_end() ? 0 : kMoreFollows));
    record.zeros(3);
    record.u64(time);
    record.bytes(part);
    // Each payload tells its own size, so no reader takes these for fields.
    record.zeros(kMinPayload - std::min(kMinPayload, part.size()));
    record.finish();
  } while (!rest.at_end());
}

std::optional<Envelope> open_envelope(Bytes body, std::endian order) {
  ByteReader in(body, order);
  if (as_text(in.bytes(kMagic.size())) != kMagic || in.u16() != kVersion) return std::nullopt;
  Envelope envelope{.kind = in.u16()};
  const uint8_t flags = in.u8();
  in.skip(3);
  envelope.time = in.u64();
  envelope.continues = (flags & kContinues) != 0;
  envelope.more_follows = (flags & kMoreFollows) != 0;
  envelope.payload = in.rest();
  return in.ok() ? std::optional(envelope) : std::nullopt;
}

std::optional<ByteBuffer> EnvelopeJoiner::add(const Envelope& part, Bytes body) {
  const bool fits = parts_ > 0 && part.continues && part.kind == kind_ &&
                    body_.size() + part.payload.size() <= kMaxJoinedSize;
  if (!fits) {
    dropped_parts_ += std::exchange(parts_, 0) + (part.continues ? 1 : 0);
    body_.clear();
    if (part.continues) return std::nullopt;
  }
  ByteWriter(body_).bytes(fits ? part.payload : body);
  kind_ = part.kind;
  ++parts_;
  if (part.more_follows) return std::nullopt;
  parts_ = 0;
  return std::exchange(body_, {});
}

}  // namespace kvmprof::perfdata
