#pragma once

#include <array>
#include <deque>
#include <map>

#include "routes/route_table.h"

namespace kvmprof::serve {

// Takes requests to their routes, and keeps track of those that are not answered at once.
class RequestDesk {
 public:
  RequestDesk(http::FrontEnd& front, ServedHost& host);

  // When the front end's descriptor is readable.
  void take_requests();
  // One short step. False when there is nothing to do but wait.
  bool advance();
  void collect_awaited();

  // Either is readable when advance() has more to do.
  std::array<int, 2> descriptors() const { return {profiles_.fd(), pictures_.fd()}; }
  bool has_open_requests() const;
  // The earliest time whose samples an open request needs.
  uint64_t needed_from() const {
    return std::min(profiles_.needed_from(), pictures_.needed_from());
  }

 private:
  void take(const http::Request& request);
  void deliver(http::RequestId id, http::Answer answer);
  std::optional<http::Answer> answer_or_refusal(const AwaitedAnswer& make);

  http::FrontEnd& front_;
  ServedHost& host_;
  // Apart, since scrapers time out, and must not wait for somebody's large flame graph.
  AnswerLane profiles_;
  AnswerLane pictures_;
  std::deque<http::Request> unread_;
  std::map<http::RequestId, AwaitedAnswer> awaited_;
};

}  // namespace kvmprof::serve
