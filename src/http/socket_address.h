#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>

namespace kvmprof::http {

// One end of a socket. Its family is AF_UNSPEC when the socket has no such end.
union SocketAddress {
  static SocketAddress near_end(int socket);
  static SocketAddress far_end(int socket);

  int family() const { return any.sa_family; }
  bool is_loopback() const;
  // "127.0.0.1:80" or "[::1]:80", and "localhost" for a Unix socket.
  std::string authority() const;

  sockaddr_storage storage{};
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

// The HOST of "HOST" or "HOST:PORT", with its brackets if it has any. Nothing for any other text.
std::optional<std::string_view> host_of_authority(std::string_view authority);

}  // namespace kvmprof::http
