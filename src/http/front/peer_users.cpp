#include "front/peer_users.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <cstring>

#include "kvmprof/base/error.h"

namespace kvmprof::http {
namespace {

struct DiagQuestion {
  nlmsghdr header;
  inet_diag_req_v2 body;
};

struct DiagAnswer {
  nlmsghdr header;
  inet_diag_msg body;
};

void copy_end(const SocketAddress& address, __be16& port, __be32 (&host)[4]) {
  if (address.family() == AF_INET6) {
    port = address.v6.sin6_port;
    std::memcpy(host, &address.v6.sin6_addr, sizeof host);
  } else {
    port = address.v4.sin_port;
    host[0] = address.v4.sin_addr.s_addr;
  }
}

}  // namespace

PeerUsers::PeerUsers(int listener) {
  const SocketAddress own = SocketAddress::near_end(listener);
  if (own.family() == AF_UNIX) return;
  diag_ = UniqueFd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  SocketAddress unconnected = own;
  unconnected.v4.sin_port = 0;  // in the same place for both families
  if (!owner(own, unconnected)) {
    fail(
        "the kernel does not tell which user connects to {}; load its module tcp_diag, or give "
        "--token-file or --listen unix:PATH",
        own.authority());
  }
}

std::optional<uid_t> PeerUsers::user_of(int connection) {
  if (diag_) {
    const SocketAddress peer = SocketAddress::far_end(connection);
    return peer.family() == AF_UNSPEC ? std::nullopt
                                      : owner(peer, SocketAddress::near_end(connection));
  }
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

// The kernel looks the socket up as for a packet, so IPv4 and its mapped form find each other.
std::optional<uid_t> PeerUsers::owner(const SocketAddress& source,
                                      const SocketAddress& destination) {
  DiagQuestion question{.header = {.nlmsg_len = sizeof(DiagQuestion),
                                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                                   .nlmsg_flags = NLM_F_REQUEST,
                                   .nlmsg_seq = ++sequence_},
                        .body = {.sdiag_family = static_cast<uint8_t>(source.family()),
                                 .sdiag_protocol = IPPROTO_TCP,
                                 .idiag_states = UINT32_MAX}};
  inet_diag_sockid& wanted = question.body.id;
  copy_end(source, wanted.idiag_sport, wanted.idiag_src);
  copy_end(destination, wanted.idiag_dport, wanted.idiag_dst);
  wanted.idiag_cookie[0] = wanted.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  if (send(diag_.get(), &question, sizeof question, 0) < 0) return std::nullopt;

  // The answer is there when send() returns. Its attributes are cut off.
  DiagAnswer answer{};
  if (recv(diag_.get(), &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || answer.header.nlmsg_seq != sequence_) {
    return std::nullopt;
  }
  // A socket that was closed, as in TIME_WAIT, has no inode and may claim to be root's. Where the
  // socket has gone, the kernel finds one that listens on its port, which has no destination.
  if (answer.body.idiag_inode == 0 || answer.body.id.idiag_dport != wanted.idiag_dport)
    return std::nullopt;
  return answer.body.idiag_uid;
}

}  // namespace kvmprof::http
