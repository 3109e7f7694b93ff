#pragma once

#include <array>
#include <chrono>
#include <map>
#include <set>
#include <variant>
#include <vector>

#include "front/admission.h"
#include "front_protocol.h"

struct MHD_Connection;

namespace kvmprof::http {

enum class ClientPhase : uint8_t {
  Stranger,  // no request of its was admitted yet
  Idle,      // between an answer and the next admitted request
  Waiting,   // for the privileged process; the connection is suspended
  Sending,
  Dropped,  // its socket is shut down, and the library will notice
};

struct HttpClient {
  using Clock = std::chrono::steady_clock;

  MHD_Connection* connection = nullptr;
  int socket = -1;
  ClientPhase phase = ClientPhase::Stranger;
  Clock::time_point since;  // when the phase began

  bool accepts_gzip = false;
  RequestId request{};
  // What to queue once the connection has been resumed.
  std::variant<std::monostate, FrontReply, HttpRefusal> outcome;
  uint64_t held_bytes = 0;
};

// The connections, and whom the limits turn away. A limit is kept at the cost of whoever has done
// nothing for longest, so a newcomer always gets in, and a request that waits is never pushed out.
class ClientTable {
 public:
  using Clock = HttpClient::Clock;

  explicit ClientTable(const FrontLimits& limits) : limits_(limits) {}

  HttpClient& add(MHD_Connection* connection, int socket);
  void remove(HttpClient& client);
  void enter(HttpClient& client, ClientPhase phase);

  // Those that wait for an answer, or are being sent one.
  size_t requests() const { return count(ClientPhase::Waiting) + count(ClientPhase::Sending); }
  std::vector<HttpClient*> all(ClientPhase phase) const;

  // One to drop, while there are too many.
  HttpClient* surplus() const;
  // One whose phase has lasted too long, and when there will be the next.
  HttpClient* overdue() const;
  Clock::time_point next_deadline() const;

  bool has_room_for(uint64_t bytes) const;
  // One to drop for the sake of an answer that has no room.
  HttpClient* slow_reader(uint64_t bytes) const;

 private:
  // By the time at which they entered.
  using Queue = std::set<std::pair<Clock::time_point, HttpClient*>>;

  size_t count(ClientPhase phase) const { return queue(phase).size(); }
  const Queue& queue(ClientPhase phase) const { return queues_[static_cast<size_t>(phase)]; }
  Queue& queue(ClientPhase phase) { return queues_[static_cast<size_t>(phase)]; }
  HttpClient* oldest(ClientPhase phase) const;
  std::pair<Clock::time_point, HttpClient*> first_due() const;

  FrontLimits limits_;
  std::map<int, HttpClient> by_socket_;
  std::array<Queue, static_cast<size_t>(ClientPhase::Dropped) + 1> queues_;
};

}  // namespace kvmprof::http
