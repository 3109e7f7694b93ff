#include "packet_stream.h"

#include <algorithm>
#include <new>
#include <utility>

namespace kvmprof::trace {

PacketStream::Outcome PacketStream::next() {
  if (!std::exchange(repeats_, false)) outcome_ = advance();
  return outcome_;
}

PacketStream::Outcome PacketStream::advance() {
  while (!has_ended_) {
    if (position_ < part_.bytes.size() && (in_sync_ || find_sync_point())) {
      const int size = pt_pkt_next_(decoder_.get(), &packet_, sizeof packet_);
      if (size > 0) {
        position_ += static_cast<size_t>(size);
        if (packet_.type == ppt_pad) continue;
        return Outcome::Packet;
      }
      if (size != -pte_eos) {
        ++position_;
        return lose_sync(Gap::BadPacket);
      }
    }
    if (const std::optional<Outcome> outcome = load_part()) return *outcome;
  }
  return Outcome::End;
}

bool PacketStream::find_sync_point() {
  const size_t size = part_.bytes.size();
  const size_t found = as_text(part_.bytes).find(kSyncPattern, position_);
  if (found == std::string_view::npos) {
    // The last bytes may be the start of one.
    position_ = std::max(position_, size - std::min(size, kSyncPattern.size() - 1));
    return false;
  }
  position_ = found;
  pt_pkt_sync_set_(decoder_.get(), position_);
  was_ever_in_sync_ = in_sync_ = true;
  return true;
}

std::optional<PacketStream::Outcome> PacketStream::load_part() {
  std::optional<TracePart> part = input_.next_part();
  if (!part) {
    has_ended_ = true;
    return was_ever_in_sync_ || part_.bytes.empty() ? Outcome::End : lose_sync(Gap::BadPacket);
  }
  if (!part->gap_before) {
    const Bytes begun = Bytes(part_.bytes).subspan(position_);
    part->bytes.insert(part->bytes.begin(), begun.begin(), begun.end());
    part->offset -= begun.size();
  }
  part_ = std::move(*part);
  position_ = 0;
  if (!part_.bytes.empty()) {
    pt_config config;
    pt_config_init(&config);
    config.begin = reinterpret_cast<uint8_t*>(part_.bytes.data());
    config.end = config.begin + part_.bytes.size();
    decoder_.reset(pt_pkt_alloc_decoder_(&config));
    if (!decoder_) throw std::bad_alloc();
    pt_pkt_sync_set_(decoder_.get(), 0);
  }
  return part_.gap_before ? std::optional(lose_sync(*part_.gap_before)) : std::nullopt;
}

PacketStream::Outcome PacketStream::lose_sync(Gap gap) {
  in_sync_ = false;
  gap_ = gap;
  return Outcome::Gap;
}

}  // namespace kvmprof::trace
