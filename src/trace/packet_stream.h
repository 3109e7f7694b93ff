#pragma once

#include <intel-pt.h>

#include <memory>
#include <string_view>

#include "kvmprof/base/os/shared_library.h"
#include "kvmprof/trace/flow_decoder.h"

namespace kvmprof::trace {

// The packet PSB, which no other bytes of a trace can look like.
inline constexpr std::string_view kSyncPattern =
    "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

// The packets of a trace, across its parts. It begins at a PSB, and after a gap at the next one.
class PacketStream {
 public:
  enum class Outcome : uint8_t { Packet, Gap, End };

  explicit PacketStream(TraceInput& input) : input_(input) {}

  Outcome next();
  // Makes next() give the same again.
  void put_back() { repeats_ = true; }

  const pt_packet& packet() const { return packet_; }
  Gap gap() const { return gap_; }
  // Of the packet, in the trace.
  uint64_t offset() const { return part_.offset + position_ - packet_.size; }
  uint64_t read_at_tsc() const { return part_.read_at_tsc; }

 private:
  Outcome advance();
  bool find_sync_point();
  // Nothing if the trace simply goes on.
  std::optional<Outcome> load_part();
  Outcome lose_sync(Gap gap);

  // Few runs decode a trace, so the library is not linked.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define LIBIPT(name) decltype(name)* name##_ = library_.function<decltype(name)>(#name)
  SharedLibrary library_{"libipt.so.2"};
  LIBIPT(pt_pkt_alloc_decoder);
  LIBIPT(pt_pkt_free_decoder);
  LIBIPT(pt_pkt_sync_set);
  LIBIPT(pt_pkt_next);
#undef LIBIPT

  TraceInput& input_;
  TracePart part_;
  size_t position_ = 0;
  std::unique_ptr<pt_packet_decoder, void (*)(pt_packet_decoder*)> decoder_{nullptr,
                                                                            pt_pkt_free_decoder_};
  pt_packet packet_{};
  Outcome outcome_ = Outcome::End;
  Gap gap_ = Gap::Lost;
  bool in_sync_ = false;
  bool repeats_ = false;
  bool was_ever_in_sync_ = false;
  bool has_ended_ = false;
};

}  // namespace kvmprof::trace
