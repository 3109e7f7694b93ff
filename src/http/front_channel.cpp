#include "front_channel.h"

#include <sys/socket.h>

#include <cstring>

namespace kvmprof::http {
namespace {

constexpr size_t kLargestPacket = size_t{32} << 10;

// The argument of sendmsg() and recvmsg(), with room for one descriptor.
struct PacketHeader {
  PacketHeader(MutableBytes bytes, bool has_file) : piece{bytes.data(), bytes.size()} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    if (!has_file) return;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  iovec piece;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{};
};

bool send_packet(int socket, Packet& packet) {
  const int file = packet.file.get();
  PacketHeader message(packet.bytes, file >= 0);
  if (cmsghdr* const rights = CMSG_FIRSTHDR(&message.header)) {
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  }
  return sendmsg(socket, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

}  // namespace

FrontChannel::FrontChannel(UniqueFd socket, const EpollSet& waiter, Files files)
    : socket_(std::move(socket)), waiter_(waiter), files_(files), room_(kLargestPacket) {
  waiter_.add(socket_.get(), EPOLLIN);
}

void FrontChannel::send(Packet packet) {
  queued_file_bytes_ += packet.file_size;
  queue_.push_back(std::move(packet));
  flush();
}

void FrontChannel::flush() {
  while (!queue_.empty()) {
    if (!send_packet(socket_.get(), queue_.front())) {
      if (errno == EAGAIN) break;
      // With a packet lost the sides would disagree, so both see the end.
      shutdown(socket_.get(), SHUT_RDWR);
    }
    queued_file_bytes_ -= queue_.front().file_size;
    queue_.pop_front();
  }
  if (std::exchange(waits_for_room_, !queue_.empty()) != !queue_.empty())
    waiter_.change(socket_.get(), waits_for_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

std::optional<Packet> FrontChannel::receive() {
  PacketHeader message(room_, files_ == Files::Taken);
  const ssize_t size = recvmsg(socket_.get(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size <= 0) {
    has_ended_ |= size == 0 || errno != EAGAIN;
    return std::nullopt;
  }
  Packet packet;
  if ((message.header.msg_flags & MSG_TRUNC) == 0)
    packet.bytes.assign(room_.begin(), room_.begin() + size);
  if (const cmsghdr* const rights = CMSG_FIRSTHDR(&message.header)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof file);
    packet.file = UniqueFd(file);
  }
  return packet;
}

void FrontChannel::finish() {
  flush();
  shutdown(socket_.get(), SHUT_WR);
}

}  // namespace kvmprof::http
