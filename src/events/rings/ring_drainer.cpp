#include "kvmprof/events/rings/ring_drainer.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/signals.h"

namespace kvmprof::events {
namespace {

constexpr size_t kRingsInMemory = 8;
constexpr size_t kLargestBound = size_t{256} << 20;
// After a process record has woken the thread, the next ones gather for this long.
constexpr int kSidebandPauseMs = 2;

}  // namespace

RingDrainer::RingDrainer(RingSet& rings, clockid_t clock)
    : rings_(rings),
      clock_(clock),
      has_records_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      must_stop_(eventfd(0, EFD_CLOEXEC)) {
  for (const auto& [cpu, ring] : rings.samples) bound_ += kRingsInMemory * ring.size();
  bound_ = std::min(bound_, kLargestBound);
}

RingDrainer::~RingDrainer() { eventfd_write(must_stop_.get(), 1); }

void RingDrainer::start_thread(const std::function<void()>& prepare) {
  if (!has_records_ || !must_stop_) return;
  thread_ = start_thread_without_signals("kvmprof-rings", [this, prepare] {
    prepare();
    std::unique_lock lock(mutex_, std::defer_lock);
    try {
      run(lock);
    } catch (const std::bad_alloc&) {
      // The lock stays held from a copy that failed, since the batch may end in half a record.
      if (!lock) lock.lock();
      failure_ = std::current_exception();
      eventfd_write(has_records_.get(), 1);
    }
  });
}

void RingDrainer::list_descriptors(const std::function<void(int)>& visit) const {
  if (thread_.joinable()) return visit(has_records_.get());
  for (const auto& [cpu, ring] : rings_.samples) visit(ring.fd());
  for (const auto& [cpu, ring] : rings_.sideband) visit(ring.fd());
}

void RingDrainer::run(std::unique_lock<std::mutex>& lock) {
  std::vector<pollfd> watched{{must_stop_.get(), POLLIN, 0}};
  for (const auto& [cpu, ring] : rings_.samples) watched.push_back({ring.fd(), POLLIN, 0});
  const size_t without_sideband = watched.size();
  for (const auto& [cpu, ring] : rings_.sideband) watched.push_back({ring.fd(), POLLIN, 0});

  for (bool pauses = false; watched.front().revents == 0;) {
    const size_t count = pauses ? without_sideband : watched.size();
    const int ready = poll(watched.data(), count, pauses ? kSidebandPauseMs : -1);
    pauses = std::ranges::any_of(std::span(watched).first(count).subspan(without_sideband),
                                 &pollfd::revents);
    if (ready <= 0) continue;
    lock.lock();
    if (drained_.sideband.size() < bound_) drain(drained_.samples.size() < bound_);
    lock.unlock();
    eventfd_write(has_records_.get(), 1);
  }
}

void RingDrainer::drain(bool with_samples) {
  // Code is mapped before it runs, so with the samples marked first, all of their maps are in.
  for (auto& [cpu, ring] : rings_.samples) ring.mark();
  for (auto& [cpu, ring] : rings_.sideband) {
    ring.mark();
    ring.take_marked(drained_.sideband);
  }
  if (!with_samples) return;
  for (auto& [cpu, ring] : rings_.samples) {
    if (!ring.take_marked(drained_.samples)) continue;
    drained_.overflows.push_back({cpu, drained_.samples.size(), clock_time(clock_)});
  }
}

void RingDrainer::take(DrainedRecords& batch) {
  batch.sideband.clear();
  batch.samples.clear();
  batch.overflows.clear();
  eventfd_t unused = 0;
  eventfd_read(has_records_.get(), &unused);
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  drain(true);
  std::swap(batch, drained_);
}

}  // namespace kvmprof::events
