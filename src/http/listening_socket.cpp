#include "listening_socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/reopen.h"
#include "kvmprof/base/text.h"

#include "socket_address.h"

namespace kvmprof::http {
namespace {

constexpr size_t kLongestSocketPath = sizeof(sockaddr_un::sun_path) - 1;
// Otherwise the kernel holds megabytes for each client that does not read.
constexpr int kMostUnsentBytes = 128 << 10;

UniqueFd stream_socket(int family) {
  return UniqueFd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set_socket_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

UniqueFd pin_file(const std::string& path) {
  return UniqueFd(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

bool is_socket_file(const UniqueFd& pinned) {
  struct stat status{};
  return fstat(pinned.get(), &status) == 0 && S_ISSOCK(status.st_mode);
}

// A server that was killed leaves its file behind, and nothing else tells that from a live one.
void remove_stale_socket(const std::string& path, const sockaddr_un& address) {
  const UniqueFd former = pin_file(path);
  if (!former) return;
  if (!is_socket_file(former)) fail("cannot listen on {}: it exists, and is no socket", path);
  const UniqueFd trial = stream_socket(AF_UNIX);
  if (connect(trial.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN || errno == EPROTOTYPE) {
    fail("cannot listen on {}: another process listens there", path);
  }
  if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) fail_errno("cannot replace {}", path);
}

}  // namespace

ListenAddress ListenAddress::parse(std::string_view text) {
  if (consume_prefix(text, "unix:")) {
    if (text.empty() || text.size() > kLongestSocketPath)
      fail_usage("the path of a Unix socket has 1 to {} bytes", kLongestSocketPath);
    return {.socket_path = std::string(text)};
  }
  const std::string authority = (text.starts_with(':') ? "0.0.0.0" : "") + std::string(text);
  std::optional<std::string_view> host = host_of_authority(authority);
  if (!host || host->size() == authority.size())
    fail_usage("expected HOST:PORT, [IPV6]:PORT or unix:PATH, not '{}'", printable(text));
  const uint16_t port = *parse_integer<uint16_t>(authority.substr(host->size() + 1));
  if (consume_prefix(*host, "[")) host->remove_suffix(1);
  return {.host = std::string(*host), .port = port};
}

ListeningSocket::ListeningSocket(const ListenAddress& address, Audience audience)
    : path_(address.socket_path) {
  if (path_.empty()) {
    bind_to_port(address, audience);
  } else {
    bind_to_path(audience);
  }
  if (listen(fd(), SOMAXCONN) != 0) fail_errno("cannot listen on {}", url(false));
}

ListeningSocket::~ListeningSocket() {
  if (file_ && is_same_file(file_.get(), pin_file(path_).get())) unlink(path_.c_str());
}

bool ListeningSocket::is_local() const {
  return !path_.empty() || SocketAddress::near_end(fd()).is_loopback();
}

std::string ListeningSocket::url(bool uses_tls) const {
  if (!path_.empty()) return "unix:" + path_;
  return (uses_tls ? "https://" : "http://") + SocketAddress::near_end(fd()).authority();
}

void ListeningSocket::bind_to_port(const ListenAddress& address, Audience audience) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found);
  if (error != 0) fail("cannot listen on {}: {}", address.host, gai_strerror(error));
  const CHandle<addrinfo, freeaddrinfo> owner(found);
  SocketAddress first;
  std::memcpy(&first.storage, found->ai_addr, found->ai_addrlen);
  if (audience != Audience::Anyone && !first.is_loopback()) {
    fail_usage("other machines can reach {}, so it needs a token; give --token-file FILE",
               first.authority());
  }

  socket_ = stream_socket(first.family());
  if (!socket_) fail_errno("cannot listen on {}", first.authority());
  set_socket_option(fd(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_socket_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, kMostUnsentBytes);
  if (first.family() == AF_INET6) set_socket_option(fd(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(fd(), &first.any, found->ai_addrlen) != 0) {
    const int code = errno;
    fail("cannot listen on {}: {}; --listen names another address", first.authority(),
         errno_text(code));
  }
}

void ListeningSocket::bind_to_path(Audience audience) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path_.copy(address.sun_path, kLongestSocketPath);
  remove_stale_socket(path_, address);
  socket_ = stream_socket(AF_UNIX);
  if (!socket_ || bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail_errno("cannot listen on {}", path_);

  // Through the descriptor, since whoever owns the folder could put a link in the file's place.
  UniqueFd file = pin_file(path_);
  if (!is_socket_file(file)) fail("cannot listen on {}: another process has replaced it", path_);
  if (chmod(path_of_fd(file.get()).c_str(), audience == Audience::OwnUser ? 0600 : 0666) != 0)
    fail_errno("cannot set the mode of {}", path_);
  file_ = std::move(file);
}

}  // namespace kvmprof::http
