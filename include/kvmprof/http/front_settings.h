#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvmprof::http {

struct ListenAddress {
  // "HOST:PORT", "[IPV6]:PORT", ":PORT" or "unix:PATH". Throws UsageError.
  static ListenAddress parse(std::string_view text);

  std::string host = "127.0.0.1";
  uint16_t port = 9477;
  std::string socket_path;  // if there is one, it takes the place of both
};

// What clients can take. docs/limits.md states these figures.
struct FrontLimits {
  using Duration = std::chrono::milliseconds;

  uint32_t connections = 4096;
  uint32_t strangers = 1024;                  // connections from which no request was admitted yet
  uint32_t requests = 2048;                   // that wait for their answer, or are being sent it
  uint64_t held_bytes = uint64_t{128} << 20;  // of answers on their way, beside the largest
  Duration head_time = std::chrono::seconds(10);  // from connecting to the end of the first head
  Duration idle_time = std::chrono::minutes(2);   // from an answer to the end of the next head
  Duration answer_time = std::chrono::minutes(11);
  Duration send_time = std::chrono::minutes(5);
  Duration slow_after = std::chrono::seconds(5);  // from then on, an answer yields its room
};

struct FrontSettings {
  ListenAddress address;
  std::string token_file;
  std::string certificate_file;
  std::string key_file;
  std::vector<uid_t> allowed_users;  // beside root, our own user and sudo's caller
  FrontLimits limits;
};

}  // namespace kvmprof::http
