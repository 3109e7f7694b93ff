#include <csignal>

#include <gtest/gtest.h>

#include "kvmprof/base/os/descriptor_limit.h"

#include "front_fixture.h"

namespace kvmprof::http {
namespace {

using std::chrono::milliseconds;

// Far more than a socket takes, and no memory.
Answer hollow_answer(off_t megabytes) {
  Answer answer{.body = make_body()};
  EXPECT_EQ(ftruncate(answer.body.get(), megabytes << 20), 0);
  return answer;
}

TEST_F(FrontTest, RefusesWhatIsNoPlainGet) {
  start();
  std::string many = "/?";
  for (int i = 0; i < 33; ++i) many += "a=1&";
  EXPECT_EQ(status_of("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n"), 405);
  EXPECT_EQ(status_of("OPTIONS / HTTP/1.1\r\nHost: localhost\r\n\r\n"), 405);
  EXPECT_EQ(status_of(request_for("/", "Content-Length: 99999999999\r\n")), 413);
  EXPECT_EQ(status_of(request_for("/", "Transfer-Encoding: chunked\r\n")), 413);
  EXPECT_EQ(status_of(request_for(many)), 414);
  EXPECT_EQ(status_of(request_for("/" + std::string(8200, 'x'))), 431);
  EXPECT_EQ(status_of(request_for("/", "Cookie: a=" + std::string(3000, 'x') + "\r\n")), 200);
  EXPECT_EQ(status_of(request_for("*")), 400);
  EXPECT_EQ(status_of(request_for("/", "Host: localhost\r\n")), 400);
  EXPECT_EQ(status_of("GET / HTTP/1.1\r\nHost: local\"host\r\n\r\n"), 400);
  EXPECT_EQ(status_of(request_for("/" + std::string(8000, 'x'))), 200);

  TestClient endless = client("GET /" + std::string(100000, 'x'));
  pump_until([&] { return endless.is_closed(); });
  EXPECT_EQ(notes, std::vector<std::string>());
}

TEST_F(FrontTest, EndsAHeadThatTrickles) {
  settings.limits.head_time = milliseconds(100);
  start();
  TestClient trickler = client("GET / HTTP/1.1\r\nX: ");
  size_t sent = 0;
  pump_until([&] {
    trickler.send("x");
    ++sent;
    return trickler.is_closed();
  });
  EXPECT_LT(sent, 8000);
  EXPECT_EQ(trickler.received, "");
}

TEST_F(FrontTest, EndsAnIdleConnection) {
  settings.limits.idle_time = milliseconds(50);
  start();
  TestClient asker = client(request_for("/"));
  EXPECT_EQ(status_of(asker), 200);
  pump_until([&] { return asker.is_closed(); });
}

TEST_F(FrontTest, GivesUpOnAnAnswerThatNeverComes) {
  settings.limits.answer_time = milliseconds(50);
  start();
  TestClient asker = client(request_for("/"));
  pump_until([&] { return asker.has_response() && abandoned.size() == requests.size(); });
  EXPECT_EQ(asker.status(), 504);
}

TEST_F(FrontTest, EndsAClientThatReadsTooSlowly) {
  settings.limits.send_time = milliseconds(100);
  settings.limits.requests = 1;
  start();
  TestClient slow = client(request_for("/"));
  front->answer(next_request().id, hollow_answer(64));
  pump_until([&] { return slow.is_readable() && status_of(request_for("/")) == 200; });
  pump_until([&] { return slow.is_closed(); });
  EXPECT_LT(slow.received.size(), 64 << 20);
}

TEST_F(FrontTest, SilentClientsPushOutOnlyEachOther) {
  settings.limits.strangers = 4;
  settings.limits.head_time = std::chrono::hours(1);
  start();
  TestClient waiting = client(request_for("/"));
  const RequestId id = next_request().id;
  TestClient idle = client(request_for("/"));
  EXPECT_EQ(status_of(idle), 200);

  std::vector<TestClient> silent(200);
  for (TestClient& each : silent) each = client();
  EXPECT_EQ(status_of(request_for("/")), 200);
  EXPECT_EQ(std::ranges::count(silent, false, &TestClient::is_closed), 3);
  EXPECT_FALSE(idle.is_closed());
  front->answer(id, {.status = 204});
  pump_until([&] { return !waiting.is_closed() && !waiting.received.empty(); });
  EXPECT_EQ(waiting.status(), 204);
}

TEST_F(FrontTest, IdleClientsMakeRoom) {
  settings.limits.connections = 4;
  start();
  std::vector<TestClient> idle(10);
  for (TestClient& each : idle) {
    each = client(request_for("/"));
    EXPECT_EQ(status_of(each), 200);
  }
  EXPECT_EQ(std::ranges::count(idle, false, &TestClient::is_closed), 4);
  EXPECT_TRUE(idle.front().is_closed());
}

TEST_F(FrontTest, RefusesRequestsBeyondTheLimit) {
  settings.limits.requests = 2;
  start();
  const std::array askers = {client(request_for("/")), client(request_for("/"))};
  next_request();
  next_request();
  EXPECT_EQ(status_of(request_for("/")), 503);
}

TEST_F(FrontTest, HoldsLittleForSlowClients) {
  settings.limits.held_bytes = 40 << 20;
  settings.limits.slow_after = milliseconds(0);
  start();
  const auto ask = [&](off_t megabytes) {
    TestClient asker = client(request_for("/"));
    front->answer(next_request().id, hollow_answer(megabytes));
    pump_until([&] { return asker.is_readable(); });
    return asker;
  };
  TestClient oldest = ask(100);
  TestClient second = ask(40);
  TestClient download = ask(11);
  EXPECT_EQ(status_of(download), 503);
  TestClient scrape = ask(1);
  EXPECT_EQ(status_of(scrape), 200);
  pump_until([&] { return oldest.is_closed(); });
  EXPECT_LT(oldest.received.size(), 100 << 20);
  EXPECT_EQ(status_of(second), 200);
  EXPECT_EQ(second.body().size(), 40 << 20);
}

TEST_F(FrontTest, ServesAThousandAtOnceEvenAfterAStop) {
  raise_descriptor_limit();
  start();
  std::vector<TestClient> askers(1000);
  for (size_t i = 0; i < askers.size(); ++i) askers[i] = client(request_for(fmt::format("/{}", i)));
  pump_until([&] { return requests.size() == askers.size(); });

  kill(front->pid(), SIGSTOP);
  for (; !requests.empty(); requests.pop_back())
    front->answer(requests.back().id, text_answer(200, "text/plain", requests.back().path));
  kill(front->pid(), SIGCONT);
  for (size_t i = 0; i < askers.size(); ++i) {
    ASSERT_EQ(status_of(askers[i]), 200);
    EXPECT_EQ(askers[i].body(), fmt::format("/{}", i));
  }
}

}  // namespace
}  // namespace kvmprof::http
