// A real FrontEnd, with its HTTP process, and clients on plain sockets in the same thread.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <fstream>
#include <functional>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/http/front_end.h"

#include "fake_tree.h"
#include "heard.h"
#include "socket_address.h"

namespace kvmprof::http {

inline std::string request_for(std::string_view target, std::string_view headers = "") {
  return fmt::format("GET {} HTTP/1.1\r\nHost: localhost\r\n{}\r\n", target, headers);
}

struct TestClient {
  void send(std::string_view text) const {
    ::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL);
  }
  // Takes what has come. True when the server has closed.
  bool is_closed() {
    std::array<char, 65536> room{};
    ssize_t size = 0;
    while ((size = recv(socket.get(), room.data(), room.size(), MSG_DONTWAIT)) > 0)
      received.append(room.data(), static_cast<size_t>(size));
    return size == 0 || errno != EAGAIN;
  }
  bool has_response() {
    const bool closed = is_closed();
    const auto length = parse_integer(header("Content-Length"));
    return closed ||
           (length && received.find("\r\n\r\n") != std::string::npos && body().size() >= *length);
  }
  bool is_readable() const {
    pollfd watched{.fd = socket.get(), .events = POLLIN};
    return poll(&watched, 1, 0) == 1;
  }

  int status() const { return received.empty() ? 0 : std::stoi(received.substr(9, 3)); }
  std::string header(std::string_view name) const {
    return std::string(field_of(received.substr(0, received.find("\r\n\r\n")), name));
  }
  std::string_view body() const {
    return std::string_view(received).substr(received.find("\r\n\r\n") + 4);
  }

  UniqueFd socket;
  std::string received;
};

class FrontTest : public testing::Test {
 public:
  FrontTest() { settings.address.port = 0; }

  void start() { front.emplace(settings, diagnostics); }
  std::string failure_to_start() {
    try {
      start();
    } catch (const Error& error) {
      return error.what();
    }
    return "it started";
  }

  std::string path_of(const std::string& name) const { return folder.root() + "/" + name; }
  std::string secret_file(const std::string& name, std::string_view text) const {
    std::ofstream(path_of(name)) << text;
    chmod(path_of(name).c_str(), 0600);
    return path_of(name);
  }

  uint16_t port() const {
    const std::string url = front->url();
    return *parse_integer<uint16_t>(url.substr(url.rfind(':') + 1));
  }

  static TestClient connect_to(const sockaddr* address, socklen_t size) {
    TestClient client{UniqueFd(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0))};
    EXPECT_EQ(connect(client.socket.get(), address, size), 0) << errno_text(errno);
    return client;
  }

  TestClient client_of(const std::string& host) const {
    SocketAddress address;
    const bool is_v6 = inet_pton(AF_INET6, host.c_str(), &address.v6.sin6_addr) == 1;
    if (!is_v6) inet_pton(AF_INET, host.c_str(), &address.v4.sin_addr);
    address.any.sa_family = is_v6 ? AF_INET6 : AF_INET;
    address.v4.sin_port = htons(port());
    return connect_to(&address.any, sizeof address);
  }

  TestClient client(std::string_view sends = "") const {
    sockaddr_un address{.sun_family = AF_UNIX};
    settings.address.socket_path.copy(address.sun_path, sizeof address.sun_path);
    TestClient made = settings.address.socket_path.empty()
                          ? client_of(settings.address.host)
                          : connect_to(reinterpret_cast<sockaddr*>(&address), sizeof address);
    made.send(sends);
    return made;
  }

  void pump_until(const std::function<bool()>& is_done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!is_done()) {
      if (std::chrono::steady_clock::now() > deadline)
        throw std::runtime_error("it never happened");
      pollfd watched{.fd = front->fd(), .events = POLLIN};
      if (poll(&watched, 1, 2) != 1) continue;
      const FrontEnd::News news = front->take();
      requests.insert(requests.end(), news.requests.begin(), news.requests.end());
      abandoned.insert(abandoned.end(), news.abandoned.begin(), news.abandoned.end());
    }
  }

  Request next_request() {
    pump_until([&] { return !requests.empty(); });
    const Request request = requests.front();
    requests.pop_front();
    return request;
  }

  // Answers whatever gets through with 200.
  int status_of(TestClient& asker) {
    pump_until([&] {
      for (; !requests.empty(); requests.pop_front())
        front->answer(requests.front().id, text_answer(200, "text/plain", "fine"));
      return asker.has_response();
    });
    return asker.status();
  }
  int status_of(std::string_view request) {
    TestClient asker = client(request);
    return status_of(asker);
  }

  FakeTree folder;
  FrontSettings settings;
  std::vector<std::string> notes;
  Diagnostics diagnostics{as_lines([this](std::string_view note) { notes.emplace_back(note); })};
  std::optional<FrontEnd> front;
  std::deque<Request> requests;
  std::vector<RequestId> abandoned;
};

}  // namespace kvmprof::http
