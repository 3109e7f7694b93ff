#include "request_desk.h"

#include "kvmprof/serve/serve_counters.h"

namespace kvmprof::serve {

RequestDesk::RequestDesk(http::FrontEnd& front, ServedHost& host)
    : front_(front),
      host_(host),
      profiles_(host.keeper, host.settings, std::bind_front(&RequestDesk::deliver, this),
                host.diagnostics),
      pictures_(host.keeper, host.settings, std::bind_front(&RequestDesk::deliver, this),
                host.diagnostics) {}

void RequestDesk::take_requests() {
  http::FrontEnd::News news = front_.take();
  std::ranges::move(news.requests, std::back_inserter(unread_));
  host_.requests.abandoned += news.abandoned.size();
  for (const http::RequestId id : news.abandoned) {
    std::erase_if(unread_, [&](const http::Request& request) { return request.id == id; });
    profiles_.cancel(id);
    pictures_.cancel(id);
    awaited_.erase(id);
  }
}

bool RequestDesk::advance() {
  const bool had_unread = !unread_.empty();
  if (had_unread) {
    take(unread_.front());
    unread_.pop_front();
  }
  const bool has_profiled = profiles_.advance();
  return pictures_.advance() || has_profiled || had_unread;
}

void RequestDesk::take(const http::Request& request) {
  std::optional<http::Answer> answer = answer_or_refusal([&]() -> std::optional<http::Answer> {
    const Route& route = route_of(request);
    ++host_.requests.by_route[route.path];
    RouteReply reply = route.reply(request, host_);
    if (auto* const order = std::get_if<AnswerOrder>(&reply)) {
      (order->is_scrape ? profiles_ : pictures_).add(request.id, std::move(*order));
    } else if (auto* const awaited = std::get_if<AwaitedAnswer>(&reply)) {
      awaited_.emplace(request.id, std::move(*awaited));
    } else {
      return std::get<http::Answer>(std::move(reply));
    }
    return std::nullopt;
  });
  if (answer) deliver(request.id, std::move(*answer));
}

void RequestDesk::collect_awaited() {
  std::erase_if(awaited_, [&](const auto& entry) {
    std::optional<http::Answer> answer = answer_or_refusal(entry.second);
    if (answer) deliver(entry.first, std::move(*answer));
    return answer.has_value();
  });
}

void RequestDesk::deliver(http::RequestId id, http::Answer answer) {
  ++host_.requests.answers_by_status[answer.status];
  front_.answer(id, std::move(answer));
}

std::optional<http::Answer> RequestDesk::answer_or_refusal(const AwaitedAnswer& make) try {
  return make();
} catch (const UsageError& error) {
  return refusal(kBadRequest, error.what());
} catch (const NotFoundError& error) {
  return refusal(kNotFound, error.what());
} catch (const Error& error) {
  host_.diagnostics.count(kAnswerFailed, error.what());
  return refusal(kServerError, error.what());
}

bool RequestDesk::has_open_requests() const {
  return profiles_.size() + pictures_.size() + awaited_.size() > 0;
}

}  // namespace kvmprof::serve
