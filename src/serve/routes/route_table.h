// Each route is defined in a file of its own, and has a row in route_table.cpp.
#pragma once

#include <functional>
#include <span>
#include <variant>

#include "answer_lane.h"
#include "metrics/metrics_lane.h"
#include "routes/route_query.h"

namespace kvmprof::serve {

// What routes draw on. They run on the main thread, and must not take long.
struct ServedHost {
  const ServeSettings& settings;
  record::LiveRecorder& recorder;
  record::WindowOrders& windows;
  HistoryKeeper& keeper;
  const http::FrontEnd& front;
  Diagnostics& diagnostics;
  MetricsLane& metrics;
  RequestCounts requests;
};

// An answer that another part is making. It is asked for a few times a second, until it is there.
using AwaitedAnswer = std::function<std::optional<http::Answer>()>;
using RouteReply = std::variant<http::Answer, AnswerOrder, AwaitedAnswer>;

struct Route {
  std::string_view path;
  RouteReply (*reply)(const http::Request& request, ServedHost& host);
  std::string_view summary;  // for the front page, which links to those that have one
};

std::span<const Route> all_routes();
// Throws NotFoundError.
const Route& route_of(const http::Request& request);

RouteReply reply_with_front_page(const http::Request& request, ServedHost& host);
RouteReply reply_with_flame_graph(const http::Request& request, ServedHost& host);
RouteReply reply_with_recording(const http::Request& request, ServedHost& host);
RouteReply reply_with_metrics(const http::Request& request, ServedHost& host);
RouteReply reply_with_profile(const http::Request& request, ServedHost& host);
RouteReply reply_with_targets(const http::Request& request, ServedHost& host);

}  // namespace kvmprof::serve
