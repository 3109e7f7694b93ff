#include "kvmprof/http/http_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_http() {
  using namespace http;
  add(kFrontEnded, "the HTTP process {} {}, and its requests are lost; another is started");
  add(kFrontNotStarted, "no request is answered for now: {}");
  add(kSecretReadable, "{} is a secret, but every user may read it; `chmod o-r` stops that");
  add(kTokenInClear,
      "the token and the profiles cross the network in clear to reach {}; --tls-cert and --tls-key "
      "encrypt them");
}

}  // namespace kvmprof::cli
