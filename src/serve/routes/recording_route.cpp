// /perf.data: the last seconds as a whole recording, which a thread of the recorder writes.
#include <fmt/chrono.h>

#include "kvmprof/serve/serve_counters.h"

#include "routes/route_table.h"

namespace kvmprof::serve {
namespace {

constexpr unsigned kUnavailable = 503;

// The name tells what the file covers, which may be less than was asked for.
std::string name_of_download(std::string_view host_name, const record::WrittenWindow& window) {
  return fmt::format("{}-{:%Y%m%dT%H%M%SZ}-{}s.perf.data", host_name,
                     fmt::gmtime(std::chrono::system_clock::to_time_t(window.start)),
                     std::chrono::round<std::chrono::seconds>(window.length).count());
}

std::optional<http::Answer> download_if_written(std::future<record::WrittenWindow>& outcome,
                                                ServedHost& host) try {
  if (outcome.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
  record::WrittenWindow window = outcome.get();
  if (window.lacked_room) host.diagnostics.count(kWindowCutShort, host.settings.window_bytes());
  std::string name = name_of_download(host.keeper.metadata().hostname, window);
  return http::Answer{.content_type = "application/octet-stream",
                      .file_name = std::move(name),
                      .body = std::move(window.file)};
} catch (const std::future_error&) {
  return refusal(kUnavailable, "the recording has ended");
}

}  // namespace

RouteReply reply_with_recording(const http::Request& request, ServedHost& host) {
  const std::chrono::seconds seconds =
      seconds_of(request, host.settings.history, host.settings.history);
  if (parameter_of(request, "vm"))
    fail_usage("a recording has the whole host; choose the VM when you read it, with --vm");
  auto ordered = host.windows.write_last(seconds, http::make_body());
  if (!ordered) return refusal(kUnavailable, "too many recordings are being made; try again");
  // An AwaitedAnswer is copied, and a future cannot be.
  const auto outcome = std::make_shared<std::future<record::WrittenWindow>>(std::move(*ordered));
  return AwaitedAnswer([outcome, &host] { return download_if_written(*outcome, host); });
}

}  // namespace kvmprof::serve
