#include "front/client_table.h"

#include <algorithm>

namespace kvmprof::http {

HttpClient& ClientTable::add(MHD_Connection* connection, int socket) {
  HttpClient& client = by_socket_[socket];
  client.connection = connection;
  client.socket = socket;
  enter(client, ClientPhase::Stranger);
  return client;
}

void ClientTable::remove(HttpClient& client) {
  queue(client.phase).erase({client.since, &client});
  by_socket_.erase(by_socket_.find(client.socket));
}

void ClientTable::enter(HttpClient& client, ClientPhase phase) {
  queue(client.phase).erase({client.since, &client});
  client.phase = phase;
  client.since = Clock::now();
  queue(phase).emplace(client.since, &client);
}

std::vector<HttpClient*> ClientTable::all(ClientPhase phase) const {
  std::vector<HttpClient*> clients;
  for (const auto& [since, client] : queue(phase)) clients.push_back(client);
  return clients;
}

HttpClient* ClientTable::oldest(ClientPhase phase) const {
  return queue(phase).empty() ? nullptr : queue(phase).begin()->second;
}

HttpClient* ClientTable::surplus() const {
  if (count(ClientPhase::Stranger) > limits_.strangers) return oldest(ClientPhase::Stranger);
  if (by_socket_.size() - count(ClientPhase::Dropped) <= limits_.connections) return nullptr;
  return oldest(count(ClientPhase::Idle) > 0 ? ClientPhase::Idle : ClientPhase::Stranger);
}

std::pair<ClientTable::Clock::time_point, HttpClient*> ClientTable::first_due() const {
  std::pair<Clock::time_point, HttpClient*> first{Clock::time_point::max(), nullptr};
  for (const auto& [phase, time] : {std::pair(ClientPhase::Stranger, limits_.head_time),
                                    std::pair(ClientPhase::Idle, limits_.idle_time),
                                    std::pair(ClientPhase::Waiting, limits_.answer_time),
                                    std::pair(ClientPhase::Sending, limits_.send_time)}) {
    HttpClient* const client = oldest(phase);
    if (client && client->since + time < first.first) first = {client->since + time, client};
  }
  return first;
}

HttpClient* ClientTable::overdue() const {
  const auto [deadline, client] = first_due();
  return deadline <= Clock::now() ? client : nullptr;
}

ClientTable::Clock::time_point ClientTable::next_deadline() const { return first_due().first; }

// The largest answer is not counted: a recording of any size can be sent, and scrapes go on.
bool ClientTable::has_room_for(uint64_t bytes) const {
  uint64_t sum = bytes;
  uint64_t largest = bytes;
  for (const auto& [since, client] : queue(ClientPhase::Sending)) {
    sum += client->held_bytes;
    largest = std::max(largest, client->held_bytes);
  }
  return sum - largest <= limits_.held_bytes;
}

HttpClient* ClientTable::slow_reader(uint64_t bytes) const {
  // Two large downloads would take turns at ending each other.
  if (bytes > limits_.held_bytes / 4) return nullptr;
  HttpClient* const client = oldest(ClientPhase::Sending);
  return client && client->since + limits_.slow_after <= Clock::now() ? client : nullptr;
}

}  // namespace kvmprof::http
