#include "front/http_server.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "kvmprof/base/text.h"

#include "front/gzip_body.h"
#include "front/responses.h"

namespace kvmprof::http {
namespace {

// For a request's head, the library's index of it, and the head of the response.
constexpr size_t kMemoryPerConnection = size_t{16} << 10;
// Dropped connections count for the library until its next run.
constexpr unsigned kRoomForDropped = 64;
// The library sends between these, so that a burst of answers is not held all at once.
constexpr int kRepliesPerTurn = 16;
constexpr std::chrono::milliseconds kTimeForLastAnswers{500};
constexpr const char* kTlsVersions = "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2";

[[gnu::format(printf, 2, 0)]] void keep_first_complaint(void* kept, const char* format,
                                                        va_list arguments) {
  auto& complaint = *static_cast<std::string*>(kept);
  if (!complaint.empty()) return;
  std::array<char, 256> text{};
  vsnprintf(text.data(), text.size(), format, arguments);
  std::string_view line = text.data();
  complaint = take_until(line, '\n');
}

MHD_Result add_to_head(void* to, MHD_ValueKind kind, const char* name, size_t name_size,
                       const char* value, size_t value_size) {
  auto& head = *static_cast<RequestHead*>(to);
  const std::string_view key(name, name_size);
  const std::string_view text = value ? std::string_view(value, value_size) : "";
  if (kind == MHD_HEADER_KIND) {
    const auto [header, is_first] = head.headers.try_emplace(lower_case(key), trim(text));
    if (!is_first) header->second.append(",").append(trim(text));
  } else if (!key.empty()) {
    head.request.parameters.emplace_back(key, text);
  }
  return MHD_YES;
}

}  // namespace

HttpServer::HttpServer(const FrontSetup& setup, int listener, FrontChannel& channel,
                       const EpollSet& waiter)
    : setup_(setup),
      channel_(channel),
      waiter_(waiter),
      admission_(setup, listener),
      clients_(setup.limits),
      next_request_(setup.first_request) {
  start_daemon(listener);
  if (!daemon_ && !setup.key.empty()) fail("cannot use {}: {}", setup.tls_files, complaint_);
  if (!daemon_) fail("cannot start libmicrohttpd: {}", complaint_);
  waiter_.add(mhd_.get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, EPOLLIN);
}

void HttpServer::start_daemon(int listener) {
  const MHD_AccessHandlerCallback request = [](void* self, MHD_Connection* connection,
                                               const char* path, const char* method, const char*,
                                               const char*, size_t*, void** state) {
    auto& server = *static_cast<HttpServer*>(self);
    return server.on_request(server.client_of(connection), path, method, *state);
  };
  const MHD_RequestCompletedCallback completion = [](void* self, MHD_Connection* connection, void**,
                                                     MHD_RequestTerminationCode) {
    auto& server = *static_cast<HttpServer*>(self);
    server.on_completion(server.client_of(connection));
  };
  const MHD_NotifyConnectionCallback change = [](void* self, MHD_Connection* connection,
                                                 void** client,
                                                 MHD_ConnectionNotificationCode code) {
    auto& server = *static_cast<HttpServer*>(self);
    if (code == MHD_CONNECTION_NOTIFY_CLOSED)
      return server.on_disconnection(*static_cast<HttpClient*>(*client));
    *client = &server.on_connection(connection);
  };
  const auto address = [](auto function) { return reinterpret_cast<intptr_t>(function); };
  std::vector<MHD_OptionItem> options = {
      {MHD_OPTION_EXTERNAL_LOGGER, address(keep_first_complaint), &complaint_},
      {MHD_OPTION_NOTIFY_COMPLETED, address(completion), this},
      {MHD_OPTION_NOTIFY_CONNECTION, address(change), this},
      {MHD_OPTION_LISTEN_SOCKET, listener, nullptr},
      {MHD_OPTION_CONNECTION_LIMIT, setup_.limits.connections + kRoomForDropped, nullptr},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMemoryPerConnection, nullptr},
      {MHD_OPTION_STRICT_FOR_CLIENT, 1, nullptr},
      {MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, nullptr},  // every signal is blocked
  };
  unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG;
  if (!setup_.key.empty()) {
    flags |= MHD_USE_TLS;
    options.push_back(
        {MHD_OPTION_HTTPS_MEM_CERT, 0, const_cast<char*>(setup_.certificate.c_str())});
    options.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, const_cast<char*>(setup_.key.c_str())});
    options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTlsVersions)});
  }
  options.push_back({MHD_OPTION_END, 0, nullptr});
  daemon_ = mhd_.start_daemon(flags, 0, nullptr, nullptr, request, this, MHD_OPTION_ARRAY,
                              options.data(), MHD_OPTION_END);
}

void HttpServer::run() {
  while (!channel_.has_ended()) turn(Clock::time_point::max());
  for (HttpClient* const client : clients_.all(ClientPhase::Waiting))
    refuse_waiting(*client, {503, "kvmprof is ending"});
  const Clock::time_point end = Clock::now() + kTimeForLastAnswers;
  while (clients_.requests() > 0 && Clock::now() < end) turn(end);
}

void HttpServer::turn(Clock::time_point until) {
  const Clock::time_point now = Clock::now();
  until = std::min({until, clients_.next_deadline(), now + std::chrono::hours(1)});
  // The library has no timeouts, so it asks for one only when it has work left.
  if (MHD_UNSIGNED_LONG_LONG time = 0; mhd_.get_timeout(daemon_, &time) == MHD_YES) until = now;
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(std::max(until, now) - now);
  for (const uint64_t tag : waiter_.wait(static_cast<int>(time.count()))) {
    if (const auto left = waiting_.find(RequestId{tag}); left != waiting_.end())
      drop(*left->second);
  }

  channel_.flush();
  for (int i = 0; i < kRepliesPerTurn; ++i) {
    std::optional<Packet> packet = channel_.receive();
    if (!packet) break;
    take_reply(decode_reply(std::move(*packet)));
  }
  while (HttpClient* const client = clients_.overdue()) {
    if (client->phase == ClientPhase::Waiting) {
      refuse_waiting(*client, {504, "the answer took too long"});
    } else {
      drop(*client);
    }
  }
  mhd_.run(daemon_);
}

HttpClient& HttpServer::on_connection(MHD_Connection* connection) {
  HttpClient& client = clients_.add(
      connection,
      mhd_.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  while (HttpClient* const surplus = clients_.surplus()) drop(*surplus);
  return client;
}

void HttpServer::on_disconnection(HttpClient& client) { clients_.remove(client); }

HttpClient& HttpServer::client_of(MHD_Connection* connection) const {
  return *static_cast<HttpClient*>(
      mhd_.get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

// The library calls after the head, again after the body that there is not, and after resuming. It
// closes a connection that gets its response in the first call.
MHD_Result HttpServer::on_request(HttpClient& client, const char* path, const char* method,
                                  void*& state) {
  if (client.phase == ClientPhase::Dropped) return MHD_NO;
  if (client.phase == ClientPhase::Sending) return respond(client);
  RequestHead head = read_head(client, path, method);
  if (std::exchange(state, &client) != nullptr) return forward(client, std::move(head));
  const std::optional<HttpRefusal> refusal = admission_.judge(head, client.socket);
  return refusal ? queue_refusal(mhd_, client.connection, *refusal) : MHD_YES;
}

void HttpServer::on_completion(HttpClient& client) {
  client.outcome = {};
  client.held_bytes = 0;
  if (client.phase == ClientPhase::Sending) clients_.enter(client, ClientPhase::Idle);
}

RequestHead HttpServer::read_head(const HttpClient& client, const char* path,
                                  const char* method) const {
  RequestHead head{.method = method, .request = {.path = path}};
  head.size = mhd_.get_connection_info(client.connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
                  ->header_size;
  for (const MHD_ValueKind kind : {MHD_HEADER_KIND, MHD_GET_ARGUMENT_KIND})
    mhd_.get_connection_values_n(client.connection, kind, add_to_head, &head);
  // Only HTTP/1.0 may leave the host out.
  head.request.authority = head.headers.contains("host")
                               ? std::string(head.header("host"))
                               : SocketAddress::near_end(client.socket).authority();
  return head;
}

MHD_Result HttpServer::forward(HttpClient& client, RequestHead head) {
  const uint32_t limit = setup_.limits.requests;
  if (clients_.requests() >= limit || channel_.queued_packets() >= limit || channel_.has_ended())
    return queue_refusal(mhd_, client.connection, {503, "too many requests are waiting"});
  client.accepts_gzip = head.method == "GET" && accepts_gzip(head.header("accept-encoding"));
  client.request = head.request.id = RequestId{next_request_++};
  waiting_[client.request] = &client;
  clients_.enter(client, ClientPhase::Waiting);
  // The library does not watch a suspended connection, and would not see its client leave.
  mhd_.suspend_connection(client.connection);
  waiter_.add(client.socket, EPOLLRDHUP, static_cast<uint64_t>(client.request));
  channel_.send(encode_report(std::move(head.request)));
  return MHD_YES;
}

MHD_Result HttpServer::respond(HttpClient& client) {
  if (const auto* const refusal = std::get_if<HttpRefusal>(&client.outcome))
    return queue_refusal(mhd_, client.connection, *refusal);
  auto& reply = std::get<FrontReply>(client.outcome);
  const bool compresses = client.accepts_gzip && is_compressible(reply);
  return queue_reply(mhd_, client.connection, std::move(reply), compresses);
}

void HttpServer::take_reply(FrontReply reply) {
  const auto found = waiting_.find(reply.id);
  if (found == waiting_.end()) return;
  HttpClient& client = *found->second;
  const bool compresses = client.accepts_gzip && is_compressible(reply);
  const uint64_t bytes = reply.size + (compresses ? GzipBody::kMemory : 0);
  while (!clients_.has_room_for(bytes)) {
    HttpClient* const slow = clients_.slow_reader(bytes);
    if (!slow) return refuse_waiting(client, {503, "too many answers are on their way"});
    drop(*slow);
  }
  client.held_bytes = bytes;
  client.outcome = std::move(reply);
  resume(client, ClientPhase::Sending);
}

void HttpServer::resume(HttpClient& client, ClientPhase phase) {
  waiting_.erase(client.request);
  waiter_.remove(client.socket);
  clients_.enter(client, phase);
  mhd_.resume_connection(client.connection);
}

void HttpServer::refuse_waiting(HttpClient& client, HttpRefusal refusal) {
  channel_.send(encode_report(RequestAbandoned{client.request}));
  client.outcome = std::move(refusal);
  resume(client, ClientPhase::Sending);
}

void HttpServer::drop(HttpClient& client) {
  shutdown(client.socket, SHUT_RDWR);
  if (client.phase != ClientPhase::Waiting) return clients_.enter(client, ClientPhase::Dropped);
  channel_.send(encode_report(RequestAbandoned{client.request}));
  resume(client, ClientPhase::Dropped);
}

}  // namespace kvmprof::http
