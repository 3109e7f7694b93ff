#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/peer_users.h"
#include "front_protocol.h"

namespace kvmprof::http {

struct RequestHead {
  // Empty when there is none. `name` is in lower case.
  std::string_view header(std::string_view name) const;

  std::string_view method;
  size_t size = 0;
  std::map<std::string, std::string, std::less<>> headers;  // repeats are joined by commas
  Request request;
};

// An answer of the HTTP process's own.
struct HttpRefusal {
  unsigned status = 0;
  std::string text;
  bool is_page = false;
};

// Decides which requests reach the privileged process; docs/serve-access.md has the rules.
class Admission {
 public:
  Admission(const FrontSetup& setup, int listener);

  std::optional<HttpRefusal> judge(const RequestHead& head, int connection);

 private:
  std::optional<HttpRefusal> judge_user(int connection);
  std::optional<HttpRefusal> judge_host(std::string_view authority) const;
  std::optional<HttpRefusal> judge_token(std::string_view authorization) const;

  const FrontSetup& setup_;
  bool is_unix_socket_;
  std::optional<PeerUsers> peers_;  // when there is no token
};

}  // namespace kvmprof::http
