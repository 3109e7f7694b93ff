#include <sys/stat.h>

#include <gtest/gtest.h>

#include "kvmprof/base/os/sudo.h"

#include "front/peer_users.h"
#include "front_fixture.h"
#include "listening_socket.h"

namespace kvmprof::http {
namespace {

constexpr std::string_view kToken = "0123456789abcdef:x";
constexpr uid_t kOtherUser = 4242;

bool has_ipv6_loopback() {
  return try_read_file("/proc/net/if_inet6").value_or("").find(" lo\n") != std::string::npos;
}

// Sockets that are made meanwhile belong to that user.
struct AsUser {
  explicit AsUser(uid_t user) { EXPECT_EQ(seteuid(user), 0); }
  ~AsUser() { EXPECT_EQ(seteuid(0), 0); }
};

TEST(ListenAddress, ParsesEachForm) {
  EXPECT_EQ(ListenAddress::parse("node-1.example:80").host, "node-1.example");
  EXPECT_EQ(ListenAddress::parse("[::1]:65535").host, "::1");
  EXPECT_EQ(ListenAddress::parse("[::1]:65535").port, 65535);
  EXPECT_EQ(ListenAddress::parse(":1").host, "0.0.0.0");
  EXPECT_EQ(ListenAddress::parse("unix:/run/a:1").socket_path, "/run/a:1");
  for (const char* const wrong : {"", "9477", "host", "host:", "host:65536", "host:-1", "::1:80",
                                  "[::1]", "[::1:80", "[]:80", "http://host:80", "unix:"}) {
    EXPECT_THROW(ListenAddress::parse(wrong), UsageError) << wrong;
  }
  EXPECT_THROW(ListenAddress::parse("unix:" + std::string(108, 'x')), UsageError);
}

TEST_F(FrontTest, NeedsTheTokenOnceOneIsSet) {
  settings.token_file = secret_file("token", kToken);
  start();
  const auto with = [&](std::string_view credentials) {
    return status_of(request_for("/", fmt::format("Authorization: {}\r\n", credentials)));
  };
  EXPECT_EQ(with("Bearer 0123456789abcdef:x"), 200);
  EXPECT_EQ(with("bearer   0123456789abcdef:x "), 200);
  EXPECT_EQ(with("Basic dTowMTIzNDU2Nzg5YWJjZGVmOng="), 200);  // u:TOKEN
  for (const char* const wrong :
       {"", "Bearer", "Bearer 0123456789abcdef:", "Bearer 0123456789abcdef:xx", "Basic ???",
        "Bearer 1123456789abcdef:x", "Digest 0123456789abcdef:x",
        "Basic MDEyMzQ1Njc4OWFiY2RlZjp4"}) {
    EXPECT_EQ(with(wrong), 401) << wrong;
  }
  EXPECT_EQ(status_of(request_for(fmt::format("/?token={0}&access_token={0}", kToken))), 401);

  TestClient asker = client(request_for("/", fmt::format("Authorization: Bearer {}\r\n", kToken)));
  EXPECT_EQ(status_of(asker), 200);
  asker.received.clear();
  asker.send(request_for("/"));
  EXPECT_EQ(status_of(asker), 401);
  EXPECT_EQ(notes, std::vector<std::string>());
}

TEST_F(FrontTest, TakesATokenFileAsPeopleSaveIt) {
  for (const char* const form : {"{}\n", "{}\r\n", "\xef\xbb\xbf{}\r\n", " {} \n\n"}) {
    settings.token_file = secret_file("token", fmt::format(fmt::runtime(form), kToken));
    start();
    EXPECT_EQ(status_of(request_for("/", fmt::format("Authorization: Bearer {}\r\n", kToken))),
              200);
  }
  chmod(settings.token_file.c_str(), 0644);
  start();
  EXPECT_EQ(notes, std::vector{"secret_readable " + settings.token_file});
}

TEST_F(FrontTest, RefusesABadTokenFileByName) {
  const std::pair<std::string, std::string> cases[] = {
      {"\n", "has 0 characters"},
      {"0123456789abcde", "has 15 characters"},
      {std::string(1025, 'x'), "has 1025 characters"},
      {"0123456789abcdef\n0123456789abcdef", "several lines"},
      {"Bearer 0123456789abcdef", "without blanks"},
      {"\xff\xfe"
       "0",
       "UTF-16"},
      {std::string(300000, 'x'), "is larger than"}};
  for (const auto& [text, cause] : cases) {
    settings.token_file = secret_file("token", text);
    const std::string failure = failure_to_start();
    EXPECT_NE(failure.find(cause), std::string::npos) << failure;
    EXPECT_NE(failure.find(settings.token_file), std::string::npos) << failure;
  }
}

TEST_F(FrontTest, BindsNoOtherAddressWithoutAToken) {
  for (const char* const host : {"0.0.0.0", "::", "::ffff:0.0.0.0"}) {
    settings.address.host = host;
    EXPECT_THROW(start(), UsageError) << host;
  }
}

TEST_F(FrontTest, RefusesOtherSitesAndRebinding) {
  start();
  for (const char* const own :
       {"Sec-Fetch-Site: none", "Sec-Fetch-Site: same-origin", "Origin: http://localhost",
        "Referer: http://localhost/flame?vm=a"}) {
    EXPECT_EQ(status_of(request_for("/", fmt::format("{}\r\n", own))), 200) << own;
  }
  for (const char* const foreign :
       {"Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: null",
        "Origin: http://localhost:8000", "Referer: http://localhost.example/",
        "Sec-Fetch-Site: none\r\nSec-Purpose: prefetch"}) {
    EXPECT_EQ(status_of(request_for("/", fmt::format("{}\r\n", foreign))), 403) << foreign;
  }
  const auto for_host = [&](std::string_view host) {
    return status_of(fmt::format("GET / HTTP/1.1\r\nHost: {}\r\n\r\n", host));
  };
  for (const char* const host : {"LOCALHOST:1", "127.0.0.2:9477", "[::1]:9477"})
    EXPECT_EQ(for_host(host), 200) << host;
  for (const char* const host : {"site.example", "127.0.0.1.example", "0.0.0.0:9477", "name"})
    EXPECT_EQ(for_host(host), 403) << host;
}

TEST_F(FrontTest, ServesOnlyTheAllowedUsers) {
  if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  chmod(folder.root().c_str(), 0755);
  settings.allowed_users = {kOtherUser + 1};
  std::vector<ListenAddress> addresses = {{.port = 0}, {.socket_path = path_of("socket")}};
  if (has_ipv6_loopback()) {
    addresses.push_back({.host = "::1", .port = 0});
    addresses.push_back({.host = "::ffff:127.0.0.1", .port = 0});
  }
  for (const ListenAddress& address : addresses) {
    settings.address = address;
    start();
    SCOPED_TRACE(front->url());
    for (const uid_t user : {uid_t{0}, kOtherUser, kOtherUser + 1}) {
      TestClient asker = (AsUser(user), client(request_for("/")));
      EXPECT_EQ(status_of(asker), user == kOtherUser ? 403 : 200);
    }
  }
}

TEST_F(FrontTest, KnowsAnIpv6SocketThatSpeaksIpv4) {
  if (!has_ipv6_loopback()) GTEST_SKIP() << "there is no IPv6";
  start();
  TestClient asker = client_of("::ffff:127.0.0.1");
  asker.send(request_for("/"));
  EXPECT_EQ(status_of(asker), 200);
}

TEST_F(FrontTest, TakesNoClosedSocketForRoots) {
  const ListeningSocket listener({.port = 0}, Audience::OwnUser);
  const SocketAddress server = SocketAddress::near_end(listener.fd());
  PeerUsers peers(listener.fd());
  TestClient asker = connect_to(&server.any, sizeof server);
  pollfd watched{.fd = listener.fd(), .events = POLLIN};
  ASSERT_EQ(poll(&watched, 1, 60000), 1);
  const UniqueFd accepted(accept(listener.fd(), nullptr, nullptr));
  EXPECT_EQ(peers.user_of(accepted.get()), geteuid());
  asker.socket = {};
  EXPECT_EQ(peers.user_of(accepted.get()), std::nullopt);
}

TEST_F(FrontTest, LooksAfterItsUnixSocket) {
  const std::string path = settings.address.socket_path = secret_file("socket", "precious");
  EXPECT_EQ(failure_to_start(), "cannot listen on " + path + ": it exists, and is no socket");
  EXPECT_EQ(read_file(path), "precious");
  unlink(path.c_str());

  ASSERT_EQ(mknod(path.c_str(), S_IFSOCK | 0777, 0), 0);
  start();
  EXPECT_EQ(front->url(), "unix:" + path);
  struct stat status{};
  stat(path.c_str(), &status);
  EXPECT_EQ(status.st_mode & 0777, sudo_caller() ? 0666 : 0600);
  EXPECT_THROW(FrontEnd(settings, diagnostics), Error);
  EXPECT_EQ(status_of("GET / HTTP/1.1\r\nHost: kvmprof\r\n\r\n"), 200);
  EXPECT_EQ(status_of("GET / HTTP/1.1\r\nHost: site.example\r\n\r\n"), 403);
  front.reset();
  EXPECT_FALSE(path_exists(path));

  start();
  unlink(path.c_str());
  secret_file("socket", "another's");
  front.reset();
  EXPECT_TRUE(path_exists(path));
}

}  // namespace
}  // namespace kvmprof::http
