// What the two processes say to each other.
//
//   to the HTTP process:  its setup, once; then a reply for each request
//   from it:              Ready or Failed, once; then requests, and which of them were abandoned
//
// Requests are numbered without gaps, from a number in the setup.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kvmprof/http/front_end.h"

#include "front_channel.h"

namespace kvmprof::http {

inline constexpr const char* kFrontName = "kvmprof-http";
inline constexpr const char* kFrontCommand = "http-front";
inline constexpr size_t kMostParameters = 32;

struct FrontSetup {
  FrontLimits limits;
  uint64_t first_request = 1;
  std::vector<uid_t> users;  // who is served when there is no token
  std::string token;
  std::string certificate;
  std::string key;
  std::string tls_files;  // names those two in a message
};

// An answer on its way.
struct FrontReply {
  RequestId id{};
  Answer answer;
  uint64_t size = 0;
};

struct FrontReady {};
struct FrontFailed {
  std::string message;
};
struct RequestAbandoned {
  RequestId id;
};
using FrontReport = std::variant<FrontReady, FrontFailed, Request, RequestAbandoned>;

Packet encode_setup(const FrontSetup& setup);
Packet encode_reply(FrontReply reply);
Packet encode_report(const FrontReport& report);

FrontSetup decode_setup(const Packet& packet);
FrontReply decode_reply(Packet packet);
// Reports are untrusted. Nothing for one that an HTTP process in good order would not send.
std::optional<FrontReport> decode_report(Bytes bytes);

}  // namespace kvmprof::http
