#include "kvmprof/serve/server.h"

#include <poll.h>

#include <atomic>

#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/events/open/signals.h"
#include "kvmprof/serve/serve_counters.h"

#include "metrics/metric_labels.h"
#include "request_desk.h"
#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

// The recorder's pipe is read again after so much other work.
constexpr std::chrono::milliseconds kLongestWork{50};
// Time alone makes an order due on an idle host.
constexpr std::chrono::milliseconds kTickWithOpenRequests{50};
constexpr std::chrono::milliseconds kIdleTick{1000};

// One thread reads the recording, keeps the history and takes requests, each for a moment at a
// time.
class Server {
 public:
  Server(const ServeSettings& settings, Diagnostics& diagnostics)
      : settings_(settings), diagnostics_(diagnostics) {}

  void run() {
    while (!keeper_.has_ended()) {
      wait();
      if (signals_.take_stop_request()) {
        // A recorder that is stopped before it samples would call that a failure.
        if (is_sampling_) recorder_.stop();
        return;
      }
      if (!is_announced_ && is_sampling_) {
        settings_.on_ready(front_.url());
        is_announced_ = true;
      }
      work();
    }
    recorder_.stop();
    diagnostics_.count(kServedTargetsEnded);
  }

 private:
  record::RecordSettings continuous_recording() {
    record::RecordSettings recording = settings_.recording;
    recording.sampling.clock = kSampleClock;
    recording.targets.awaits_vms = true;
    recording.fill_cache = false;
    recording.window = window_;
    recording.on_sampling = [this] { is_sampling_ = true; };
    return recording;
  }

  void wait() {
    const auto [profiles, pictures] = desk_.descriptors();
    std::array<pollfd, 5> watched{{{recorder_.fd(), POLLIN, 0},
                                   {front_.fd(), POLLIN, 0},
                                   {signals_.fd(), POLLIN, 0},
                                   {profiles, POLLIN, 0},
                                   {pictures, POLLIN, 0}}};
    const std::chrono::milliseconds tick =
        desk_.has_open_requests() || !is_announced_ ? kTickWithOpenRequests : kIdleTick;
    const bool is_behind = has_work_left_ || keeper_.has_backlog();
    poll(watched.data(), watched.size(), is_behind ? 0 : static_cast<int>(tick.count()));
    keeper_.read(watched[0].revents != 0);
    if (watched[1].revents != 0) desk_.take_requests();
  }

  void work() {
    const uint64_t limit = sample_time_now() + in_nanoseconds(kLongestWork);
    do {
      const bool has_named = keeper_.name_some();
      has_work_left_ = desk_.advance() || has_named;
    } while (has_work_left_ && sample_time_now() < limit);
    desk_.collect_awaited();
    keeper_.tidy(desk_.needed_from());
  }

  const ServeSettings& settings_;
  Diagnostics& diagnostics_;
  const record::WindowSettings window_{settings_.history, settings_.window_bytes()};
  events::Signals signals_;
  std::atomic<bool> is_sampling_ = false;
  http::FrontEnd front_{settings_.front, diagnostics_};
  record::LiveRecorder recorder_{continuous_recording(), diagnostics_};
  HistoryKeeper keeper_{recorder_, settings_, diagnostics_};
  MetricsLane metrics_;
  ServedHost host_{settings_, recorder_,    *window_.orders, keeper_,
                   front_,    diagnostics_, metrics_,        {}};
  RequestDesk desk_{front_, host_};
  bool is_announced_ = false;
  bool has_work_left_ = false;
};

}  // namespace

// A journal is kept for weeks, so each kind of note, and of status line too, has a ration for a
// day.
void run_server(const ServeSettings& settings, Diagnostics& diagnostics) {
  check_target_labels(settings.recording.labels);
  Diagnostics rationed([&](const Diagnostic& note) { diagnostics.take(note); },
                       std::chrono::hours(24));
  Diagnostics notes([&](Diagnostic note) {
    note.is_status = false;
    rationed.take(note);
  });
  raise_descriptor_limit();  // each program that was hit stays open
  Server(settings, notes).run();
}

}  // namespace kvmprof::serve
