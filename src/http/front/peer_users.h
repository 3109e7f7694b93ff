#pragma once

#include <sys/types.h>

#include <optional>

#include "kvmprof/base/os/file.h"

#include "socket_address.h"

namespace kvmprof::http {

// Asks the kernel who owns the other end of a local connection.
class PeerUsers {
 public:
  // For the connections of `listener`. Fails when the kernel will not tell.
  explicit PeerUsers(int listener);

  // Nothing when no open socket of this network namespace is at the other end.
  std::optional<uid_t> user_of(int connection);

 private:
  std::optional<uid_t> owner(const SocketAddress& source, const SocketAddress& destination);

  UniqueFd diag_;
  uint32_t sequence_ = 0;
};

}  // namespace kvmprof::http
