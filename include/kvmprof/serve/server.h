// Records all the time, and answers requests over HTTP. docs/serve.md describes the routes.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>

#include "kvmprof/http/front_settings.h"
#include "kvmprof/record/record_settings.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::serve {

struct ServeSettings {
  // The parts of max_memory. Profiles and flame graphs are each made one at a time.
  uint64_t history_bytes() const { return max_memory / 2; }
  uint64_t window_bytes() const { return max_memory / 4; }
  uint64_t answer_bytes() const { return max_memory / 8; }

  record::RecordSettings recording;
  resolve::ResolverSettings resolver;
  http::FrontSettings front;
  std::chrono::seconds history{300};
  uint64_t max_memory = uint64_t{512} << 20;
  size_t max_series = 128;  // for each VM, and for the host
  std::function<void(std::string_view url)> on_ready = [](std::string_view) {};
};

// Until SIGINT, SIGTERM or SIGHUP arrives, or the processes that were chosen have ended.
void run_server(const ServeSettings& settings, Diagnostics& diagnostics);

}  // namespace kvmprof::serve
