#include "routes/route_table.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "kvmprof/base/text.h"

namespace kvmprof::serve {
namespace {

constexpr std::array kRoutes = {
    Route{"/", reply_with_front_page},
    Route{"/flame", reply_with_flame_graph},
    Route{"/perf.data", reply_with_recording, "the last minutes, for report, why and perf"},
    Route{"/debug/pprof/profile", reply_with_profile, "the next 30 seconds, for pprof"},
    Route{"/metrics", reply_with_metrics, "figures of the VMs and of kvmprof, for Prometheus"},
    Route{"/targets", reply_with_targets, "the VMs, for Prometheus' HTTP service discovery"},
};

}  // namespace

std::span<const Route> all_routes() { return kRoutes; }

const Route& route_of(const http::Request& request) {
  const auto* const route = std::ranges::find(kRoutes, request.path, &Route::path);
  if (route != kRoutes.end()) return *route;
  throw NotFoundError(fmt::format("there is no {}; there are: {}", request.path,
                                  join(std::views::transform(kRoutes, &Route::path), ", ")));
}

}  // namespace kvmprof::serve
