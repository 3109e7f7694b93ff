#pragma once

#include <deque>
#include <optional>

#include "kvmprof/base/os/file.h"

#include "epoll_set.h"

namespace kvmprof::http {

struct Packet {
  ByteBuffer bytes;
  UniqueFd file;
  uint64_t file_size = 0;  // on the sender's side, to count what waits
};

// One end of the SOCK_SEQPACKET pair between the two processes. Nothing here waits: what the other
// side does not take yet is queued, and `waiter` wakes when there is a packet or room for one.
class FrontChannel {
 public:
  enum class Files : uint8_t { Taken, Refused };

  FrontChannel(UniqueFd socket, const EpollSet& waiter, Files files);
  FrontChannel(const FrontChannel&) = delete;
  FrontChannel& operator=(const FrontChannel&) = delete;
  ~FrontChannel() { waiter_.remove(socket_.get()); }

  void send(Packet packet);
  void flush();
  size_t queued_packets() const { return queue_.size(); }
  uint64_t queued_file_bytes() const { return queued_file_bytes_; }

  // A packet that is too long comes without its bytes.
  std::optional<Packet> receive();
  bool has_ended() const { return has_ended_; }
  // The other side sees the end after what was sent so far.
  void finish();

 private:
  UniqueFd socket_;
  const EpollSet& waiter_;
  Files files_;
  ByteBuffer room_;
  std::deque<Packet> queue_;
  uint64_t queued_file_bytes_ = 0;
  bool waits_for_room_ = false;
  bool has_ended_ = false;
};

}  // namespace kvmprof::http
