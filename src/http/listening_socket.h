#pragma once

#include <string>

#include "kvmprof/base/os/file.h"
#include "kvmprof/http/front_settings.h"

namespace kvmprof::http {

// Whom a socket may let connect.
enum class Audience : uint8_t { OwnUser, LocalUsers, Anyone };

// The privileged process keeps it, so clients wait in its queue while the HTTP process is replaced.
class ListeningSocket {
 public:
  ListeningSocket(const ListenAddress& address, Audience audience);
  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;
  // Removes a Unix socket's file, unless another has taken its place.
  ~ListeningSocket();

  int fd() const { return socket_.get(); }
  bool is_local() const;
  std::string url(bool uses_tls) const;

 private:
  void bind_to_port(const ListenAddress& address, Audience audience);
  void bind_to_path(Audience audience);

  std::string path_;
  UniqueFd file_;
  UniqueFd socket_;
};

}  // namespace kvmprof::http
