// The input is what libmicrohttpd makes of a request: a line for the path, then one for each header
// as NAME:VALUE or parameter as NAME=VALUE. It is also tried as a report of the HTTP process.
#include "kvmprof/base/text.h"

#include "front/admission.h"
#include "front/gzip_body.h"
#include "target.h"

namespace kvmprof {
namespace {

http::RequestHead head_in(std::string_view text) {
  http::RequestHead head{.method = "GET", .size = text.size()};
  head.request.path = take_until(text, '\n');
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    const bool is_header = line.find(':') < line.find('=');
    const std::string_view name = take_until(line, is_header ? ':' : '=');
    if (is_header) {
      head.headers.emplace(name, line);
    } else {
      head.request.parameters.emplace_back(name, line);
    }
  }
  head.request.authority = head.header("host");
  return head;
}

}  // namespace

void try_input(Bytes input) {
  http::decode_report(input);

  const http::RequestHead head = head_in(as_text(input));
  http::accepts_gzip(head.header("accept-encoding"));
  const http::FrontSetup setup{.token = "0123456789abcdef"};
  if (http::Admission(setup, -1).judge(head, -1)) return;
  insist(head.header("authorization").size() > setup.token.size(), "a request needs the token");
  // Otherwise a client could have the HTTP process ended for breaking the protocol.
  insist(http::decode_report(http::encode_report(head.request).bytes).has_value(),
         "the recording process takes each admitted request");
}

}  // namespace kvmprof
