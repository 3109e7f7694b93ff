#include "socket_address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include "kvmprof/base/text.h"

namespace kvmprof::http {

SocketAddress SocketAddress::near_end(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address;
  getsockname(socket, &address.any, &size);
  return address;
}

SocketAddress SocketAddress::far_end(int socket) {
  SocketAddress address;
  socklen_t size = sizeof address;
  getpeername(socket, &address.any, &size);
  return address;
}

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET) return ntohl(v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (family() != AF_INET6) return false;
  return IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr) ||
         (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr) && v6.sin6_addr.s6_addr[12] == IN_LOOPBACKNET);
}

std::string SocketAddress::authority() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (family() == AF_INET) {
    inet_ntop(AF_INET, &v4.sin_addr, text.data(), text.size());
    return fmt::format("{}:{}", text.data(), ntohs(v4.sin_port));
  }
  if (family() != AF_INET6) return "localhost";
  inet_ntop(AF_INET6, &v6.sin6_addr, text.data(), text.size());
  return fmt::format("[{}]:{}", text.data(), ntohs(v6.sin6_port));
}

std::optional<std::string_view> host_of_authority(std::string_view authority) {
  constexpr size_t kLongestHost = 255;
  const bool has_brackets = authority.starts_with('[');
  const std::string_view host =
      authority.substr(0, has_brackets ? authority.find(']') + 1 : authority.find(':'));
  if (host.empty() || host.size() > kLongestHost) return std::nullopt;

  const std::string_view name = has_brackets ? host.substr(1, host.size() - 2) : host;
  const std::string_view signs = has_brackets ? ".:" : ".-_";
  const bool is_plain = std::ranges::all_of(name, [&](char letter) {
    return absl::ascii_isalnum(static_cast<unsigned char>(letter)) ||
           signs.find(letter) != std::string_view::npos;
  });
  std::string_view rest = authority.substr(host.size());
  const bool ends_well = rest.empty() || (consume_prefix(rest, ":") && rest.size() <= 5 &&
                                          parse_integer<uint16_t>(rest).has_value());
  return is_plain && !name.empty() && ends_well ? std::optional(host) : std::nullopt;
}

}  // namespace kvmprof::http
