#include <sys/mman.h>

#include "kvmprof/base/error.h"
#include "kvmprof/http/front_end.h"

namespace kvmprof::http {

UniqueFd make_body() {
  UniqueFd body(memfd_create("kvmprof-answer", MFD_CLOEXEC));
  if (!body) fail_errno("cannot create memory for an answer");
  return body;
}

Answer text_answer(unsigned status, std::string_view content_type, std::string_view text) {
  Answer answer{.status = status, .content_type = std::string(content_type), .body = make_body()};
  if (!write_fully(answer.body.get(), as_bytes(text))) fail_errno("cannot write an answer");
  return answer;
}

}  // namespace kvmprof::http
