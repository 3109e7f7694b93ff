// HTTP for a privileged process. Another process, which has no privileges, speaks the protocol and
// decides who is served; this one sees only the requests that were admitted, and answers with
// files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/http/front_settings.h"

namespace kvmprof::http {

enum class RequestId : uint64_t {};

// A GET or a HEAD. Path and parameters are decoded and bounded, and may hold any byte.
struct Request {
  RequestId id{};
  std::string path;
  std::vector<std::pair<std::string, std::string>> parameters;
  std::string authority;  // the Host header, which is a well-formed HOST or HOST:PORT
};

struct Answer {
  unsigned status = 200;
  std::string content_type;  // text and JSON are compressed for clients that accept it
  std::string file_name;     // for a download
  UniqueFd body;             // a regular file, sent from its start; answers may share one
};

// An empty file in memory.
UniqueFd make_body();
Answer text_answer(unsigned status, std::string_view content_type, std::string_view text);

// Binds the socket, starts the HTTP process, starts another when it dies, and ends it. Only the
// constructor and the destructor wait for that process. It dies with the thread that started it, so
// one thread makes and uses a FrontEnd.
class FrontEnd {
 public:
  struct News {
    std::vector<Request> requests;
    std::vector<RequestId> abandoned;  // of earlier news; they need no answer any more
  };

  FrontEnd(const FrontSettings& settings, Diagnostics& diagnostics);
  ~FrontEnd();

  // As bound, such as "http://127.0.0.1:9477" or "unix:/run/kvmprof.sock".
  std::string url() const;
  bool uses_tls() const;
  // Readable when take() has work, which may bring no news. It stays the same.
  int fd() const;
  // Of the latest HTTP process.
  int pid() const;

  News take();
  // Now, or up to ten minutes later. Does nothing for a request that was abandoned.
  void answer(RequestId id, Answer answer);

 private:
  class FrontKeeper;
  std::unique_ptr<FrontKeeper> keeper_;
};

}  // namespace kvmprof::http
