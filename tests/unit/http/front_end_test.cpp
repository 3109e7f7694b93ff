#include "kvmprof/http/front_end.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <zlib.h>

#include <csignal>

#include <gtest/gtest.h>

#include "kvmprof/http/front_main.h"

#include "front/front_sandbox.h"
#include "front_fixture.h"
#include "front_protocol.h"

namespace kvmprof::http {
namespace {

// With this variable, the test program plays an HTTP process that has been taken over.
constexpr const char* kLieVariable = "KVMPROF_TEST_LIE";

[[noreturn]] void lie(std::string_view how, int socket) {
  const auto report = [&](const FrontReport& said) {
    write_fully(socket, encode_report(said).bytes);
  };
  const auto request = [](uint64_t id) {
    return Request{.id = RequestId{id}, .path = "/", .authority = "localhost"};
  };
  report(FrontReady{});
  Request odd = request(1);
  if (how == "id") odd.id = RequestId{7};
  if (how == "path") odd.path = "";
  if (how == "authority") odd.authority = "a\"b";
  if (how == "parameters") odd.parameters.resize(kMostParameters + 1);
  if (how == "size") odd.path.resize(40000, 'x');
  if (how == "kind") write_fully(socket, as_bytes("\x09"));
  report(odd);
  for (uint64_t id = 2; how == "flood" && id < 10; ++id) report(request(id));
  while (true) pause();
}

TEST_F(FrontTest, CarriesARequestAndItsAnswer) {
  start();
  TestClient asker = client(request_for("/a%20b?vm=web%201&&empty&nul=a%00b&vm=2"));
  const Request request = next_request();
  EXPECT_EQ(request.path, "/a b");
  EXPECT_EQ(request.authority, "localhost");
  const decltype(request.parameters) expected = {
      {"vm", "web 1"}, {"empty", ""}, {"nul", std::string("a\0b", 3)}, {"vm", "2"}};
  EXPECT_EQ(request.parameters, expected);

  Answer answer = text_answer(404, "text/plain", "no such VM");
  answer.file_name = "a\"\r\nb.data";
  front->answer(request.id, std::move(answer));
  EXPECT_EQ(status_of(asker), 404);
  EXPECT_EQ(asker.body(), "no such VM");
  EXPECT_EQ(asker.header("Content-Type"), "text/plain");
  EXPECT_EQ(asker.header("Content-Disposition"), "attachment; filename=\"a___b.data\"");
  EXPECT_EQ(asker.header("X-Content-Type-Options"), "nosniff");
  EXPECT_EQ(asker.header("Cache-Control"), "no-store");

  asker.received.clear();
  asker.send(request_for("/again"));
  EXPECT_EQ(status_of(asker), 200);
  EXPECT_EQ(notes, std::vector<std::string>());
}

TEST_F(FrontTest, AnswersHeadWithoutTheBody) {
  start();
  TestClient asker = client("HEAD / HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n");
  const Request request = next_request();
  EXPECT_EQ("http://" + request.authority, front->url());
  front->answer(request.id, text_answer(200, "text/plain", std::string(9000, 'x')));
  EXPECT_EQ(status_of(asker), 200);
  EXPECT_EQ(asker.header("Content-Length"), "9000");
  EXPECT_EQ(asker.body(), "");
}

TEST_F(FrontTest, SendsOneFileToSeveralClients) {
  start();
  const std::string text(3 << 20, 'x');
  const Answer shared = text_answer(200, "application/octet-stream", text);
  std::array askers = {client(request_for("/")), client(request_for("/"))};
  for (size_t i = 0; i < askers.size(); ++i)
    front->answer(next_request().id, {.body = UniqueFd(dup(shared.body.get()))});
  for (TestClient& asker : askers) {
    EXPECT_EQ(status_of(asker), 200);
    EXPECT_TRUE(asker.body() == text);
  }
}

TEST_F(FrontTest, CompressesTextForThoseWhoAcceptIt) {
  start();
  std::string text;
  for (int i = 0; i < 50000; ++i) text += fmt::format("exits{{vm=\"{}\"}} {}\n", i % 500, i * 7919);
  const auto fetch = [&](std::string_view accepted, std::string_view type) {
    TestClient asker =
        client(fmt::format("GET / HTTP/1.0\r\nAccept-Encoding: {}\r\n\r\n", accepted));
    front->answer(next_request().id, text_answer(200, type, text));
    EXPECT_EQ(status_of(asker), 200);
    return asker;
  };
  EXPECT_TRUE(fetch("gzip;q=0, br", "text/plain").body() == text);
  EXPECT_TRUE(fetch("gzip", "application/octet-stream").body() == text);

  const TestClient asker = fetch("br, GZIP;q=0.5", "text/plain; version=0.0.4");
  EXPECT_EQ(asker.header("Content-Encoding"), "gzip");
  EXPECT_LT(asker.body().size(), text.size() / 2);
  gzFile packed = gzopen(secret_file("body.gz", asker.body()).c_str(), "r");
  std::string unpacked(text.size() + 1, '\0');
  unpacked.resize(gzfread(unpacked.data(), 1, unpacked.size(), packed));
  EXPECT_EQ(gzclose(packed), Z_OK);
  EXPECT_TRUE(unpacked == text);
}

TEST_F(FrontTest, TellsOfAClientThatLeaves) {
  start();
  std::optional<TestClient> asker = client(request_for("/"));
  const RequestId id = next_request().id;
  asker.reset();
  pump_until([&] { return !abandoned.empty(); });
  EXPECT_EQ(abandoned, std::vector{id});
  front->answer(id, text_answer(200, "text/plain", "late"));
  EXPECT_EQ(status_of(request_for("/")), 200);
}

TEST_F(FrontTest, TellsWaitingClientsOfItsEnd) {
  start();
  TestClient answered = client(request_for("/"));
  const RequestId id = next_request().id;
  TestClient waiting = client(request_for("/"));
  next_request();
  const int pid = front->pid();
  front->answer(id, text_answer(200, "text/plain", "last"));
  front.reset();
  EXPECT_FALSE(path_exists(fmt::format("/proc/{}", pid)));
  EXPECT_TRUE(answered.is_closed() && waiting.is_closed());
  EXPECT_EQ(answered.status(), 200);
  EXPECT_EQ(waiting.status(), 503);
}

TEST_F(FrontTest, ReplacesAProcessThatDies) {
  start();
  const TestClient asker = client(request_for("/"));
  const RequestId lost = next_request().id;
  const int first = front->pid();
  kill(first, SIGKILL);
  pump_until([&] { return !abandoned.empty(); });
  EXPECT_EQ(abandoned, std::vector{lost});

  const TestClient later = client(request_for("/"));
  EXPECT_GT(next_request().id, lost);
  EXPECT_NE(front->pid(), first);
  EXPECT_EQ(notes, std::vector{fmt::format("front_ended {} was ended by signal 9", first)});
}

TEST_F(FrontTest, EndsAProcessThatBreaksTheProtocol) {
  settings.limits.requests = 4;
  for (const char* const how : {"id", "path", "authority", "parameters", "size", "kind", "flood"}) {
    SCOPED_TRACE(how);
    setenv(kLieVariable, how, 1);
    start();
    unsetenv(kLieVariable);
    pump_until([&] {
      siginfo_t end{};
      waitid(P_PID, static_cast<id_t>(front->pid()), &end, WEXITED | WNOHANG | WNOWAIT);
      return end.si_status == SIGKILL;
    });
    EXPECT_LE(requests.size(), how == std::string_view("flood") ? 4 : 0);
    EXPECT_EQ(requests.size(), abandoned.size());
  }
}

TEST_F(FrontTest, ProcessHasNoPrivileges) {
  start();
  const std::string status = read_file(fmt::format("/proc/{}/status", front->pid()));
  for (const char* const set : {"CapInh", "CapPrm", "CapEff", "CapAmb"})
    EXPECT_EQ(parse_hex(field_of(status, set)), 0) << set;
  EXPECT_EQ(field_of(status, "NoNewPrivs"), "1");
  EXPECT_EQ(field_of(status, "Seccomp"), "2");
  if (geteuid() != 0) return;
  EXPECT_EQ(field_of(status, "Uid"), "65534\t65534\t65534\t65534");
  EXPECT_EQ(field_of(status, "Gid"), "65534\t65534\t65534\t65534");
  EXPECT_EQ(field_of(status, "Groups"), "");
}

TEST_F(FrontTest, FilterLeavesNoWayOut) {
  start();
  const TestClient connected = client();
  const SocketAddress server = SocketAddress::far_end(connected.socket.get());
  const auto try_everything = [&] {
    const UniqueFd spare(socket(AF_INET, SOCK_STREAM, 0));
    const auto is_refused = [](long result) { return result < 0 && errno == EPERM; };
    const pid_t self = getpid();
    filter_front_calls();
    struct stat status{};
    const std::array refused = {
        is_refused(open("/proc/self/status", O_RDONLY)),
        is_refused(stat("/", &status)),
        is_refused(socket(AF_INET, SOCK_STREAM, 0)),
        is_refused(connect(spare.get(), &server.any, sizeof server)),
        is_refused(sendto(spare.get(), "x", 1, MSG_FASTOPEN, &server.any, sizeof server)),
        is_refused(kill(self, 0)),
        is_refused(execl("/bin/false", "false", nullptr))};
    _exit(static_cast<int>(std::ranges::count(refused, false)));
  };
  EXPECT_EXIT(try_everything(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kvmprof::http

int main(int argc, char** argv) {
  using namespace kvmprof::http;
  if (const char* const how = getenv(kLieVariable)) lie(how, std::stoi(argv[3]));
  run_if_started_as_front(std::vector<std::string>(argv, argv + argc));
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
