#pragma once

#include <map>
#include <string>

#include "front/admission.h"
#include "front/client_table.h"
#include "front/libmicrohttpd.h"
#include "front_protocol.h"

namespace kvmprof::http {

// The HTTP process's one thread. libmicrohttpd reads a request, Admission judges it, and it goes to
// the privileged process while its connection is suspended. The reply resumes the connection, and
// the library sends its file. The library's own timeout restarts with each byte, so the deadlines
// are ClientTable's. The daemon is never stopped, since the process ends with it.
class HttpServer {
 public:
  HttpServer(const FrontSetup& setup, int listener, FrontChannel& channel, const EpollSet& waiter);

  // Until the channel has ended, and the last answers have had their moment.
  void run();

 private:
  using Clock = ClientTable::Clock;

  void start_daemon(int listener);
  void turn(Clock::time_point until);

  // Called by the library.
  HttpClient& on_connection(MHD_Connection* connection);
  void on_disconnection(HttpClient& client);
  MHD_Result on_request(HttpClient& client, const char* path, const char* method, void*& state);
  void on_completion(HttpClient& client);

  HttpClient& client_of(MHD_Connection* connection) const;
  RequestHead read_head(const HttpClient& client, const char* path, const char* method) const;
  MHD_Result forward(HttpClient& client, RequestHead head);
  MHD_Result respond(HttpClient& client);
  void take_reply(FrontReply reply);
  void resume(HttpClient& client, ClientPhase phase);
  void refuse_waiting(HttpClient& client, HttpRefusal refusal);
  void drop(HttpClient& client);

  const FrontSetup& setup_;
  FrontChannel& channel_;
  const EpollSet& waiter_;
  Microhttpd mhd_;
  Admission admission_;
  ClientTable clients_;
  std::map<RequestId, HttpClient*> waiting_;
  uint64_t next_request_;
  std::string complaint_;  // the library's first, which tells why it does not start
  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace kvmprof::http
