#include "metrics/metrics_lane.h"

#include "kvmprof/base/error.h"
#include "kvmprof/events/open/signals.h"

namespace kvmprof::serve {

MetricsLane::MetricsLane(const kvm::VmFolders& folders)
    : vms_(folders),
      thread_(events::start_thread_without_signals("kvmprof-metrics", [this] { run(); })) {
  if (!thread_.joinable()) fail_errno("cannot start the thread for metrics");
}

MetricsLane::~MetricsLane() {
  const std::scoped_lock lock(mutex_);
  is_ending_ = true;
  changed_.notify_one();
}

MetricsLane::Receipt MetricsLane::add(MetricsOrder order) {
  const auto job =
      std::make_shared<MetricsJob>([this, order = std::move(order)] { return fill(order); });
  Receipt receipt = [job, text = job->get_future().share()]() -> std::optional<std::string> {
    if (text.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
    return text.get();
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(waiting_, [](const auto& other) { return other.expired(); });
  waiting_.push_back(job);
  changed_.notify_one();
  return receipt;
}

void MetricsLane::run() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_ending_ || !waiting_.empty(); });
    if (is_ending_) return;
    const std::shared_ptr<MetricsJob> job = waiting_.front().lock();
    waiting_.pop_front();
    lock.unlock();
    if (job) (*job)();
  }
}

std::string MetricsLane::fill(const MetricsOrder& order) try {
  Exposition out;
  vms_.forget_all_but(order.running);
  for (const ScrapedVm& vm : order.vms) vms_.add(vm, clock_time(CLOCK_BOOTTIME), out);
  if (order.own) own_.add(*order.own, out);
  return out.text();
} catch (const std::exception& error) {
  fail("cannot gather the metrics: {}", error.what());
}

}  // namespace kvmprof::serve
