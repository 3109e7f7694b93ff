#include "answer_lane.h"

#include <sys/eventfd.h>

#include "kvmprof/base/error.h"
#include "kvmprof/events/open/signals.h"
#include "kvmprof/serve/serve_counters.h"

#include "routes/route_query.h"
#include "sample_clock.h"

namespace kvmprof::serve {

AnswerLane::AnswerLane(HistoryKeeper& keeper, const ServeSettings& settings, Deliver deliver,
                       Diagnostics& diagnostics)
    : keeper_(keeper),
      settings_(settings),
      deliver_(std::move(deliver)),
      diagnostics_(diagnostics),
      written_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!written_) fail_errno("cannot wait for answers");
}

void AnswerLane::add(http::RequestId id, AnswerOrder order) {
  const uint64_t end = order.times.end;
  waiting_.emplace(end, Ticket{id, std::move(order)});
}

void AnswerLane::cancel(http::RequestId id) {
  std::erase_if(waiting_, [&](const auto& entry) { return entry.second.id == id; });
}

uint64_t AnswerLane::needed_from() const {
  uint64_t earliest = UINT64_MAX;
  for (const auto& [end, ticket] : waiting_)
    earliest = std::min(earliest, ticket.order.times.start);
  return earliest;
}

bool AnswerLane::advance() {
  if (!job_) return begin_next();
  if (job_->writer.joinable()) return deliver_if_written();
  if (!job_->replay->copy_some()) start_writing();
  return true;
}

bool AnswerLane::begin_next() {
  SampleHistory& history = keeper_.history();
  if (waiting_.empty() || waiting_.begin()->first > history.arrived_until()) return false;
  if (history.name_some_before(waiting_.begin()->first)) return true;

  job_ = std::make_unique<AnswerJob>(std::move(waiting_.extract(waiting_.begin()).mapped()));
  AnswerOrder& order = job_->ticket.order;
  order.times.start = std::min(std::max(order.times.start, history.start()), order.times.end);
  std::vector<resolve::MachineId> owners = keeper_.roster().owners_called(order.vm);
  if (order.owner) std::erase_if(owners, [&](resolve::MachineId id) { return id != order.owner; });
  job_->replay = std::make_unique<HistoryReplay>(
      keeper_.metadata(), settings_.resolver.naming, history.find(owners, order.times),
      keeper_.roster(), order.event, settings_.answer_bytes());
  if (job_->replay->thinning() > 1) diagnostics_.count(kAnswerThinned, settings_.answer_bytes());
  return true;
}

void AnswerLane::start_writing() {
  if (job_->ticket.order.is_scrape)
    job_->replay->limit_series(keeper_.roster(), sample_time_now(), diagnostics_);
  job_->writer =
      events::start_thread_without_signals("kvmprof-answer", [this, &job = *job_] { write(job); });
  if (job_->writer.joinable()) return;
  const std::string cause = "cannot start a thread: " + errno_text(errno);
  diagnostics_.count(kAnswerFailed, cause);
  deliver_(std::exchange(job_, nullptr)->ticket.id, refusal(kServerError, cause));
}

void AnswerLane::write(AnswerJob& job) const {
  try {
    job.answer = job.ticket.order.write(*job.replay, job.ticket.order.times);
  } catch (const std::exception& error) {
    job.failure = error.what();
  }
  job.replay.reset();
  eventfd_write(written_.get(), 1);
}

bool AnswerLane::deliver_if_written() {
  if (eventfd_t count = 0; eventfd_read(written_.get(), &count) != 0) return false;
  const std::unique_ptr<AnswerJob> job = std::move(job_);
  job->writer.join();
  if (!job->failure.empty()) {
    diagnostics_.count(kAnswerFailed, job->failure);
    job->answer = refusal(kServerError, job->failure);
  }
  deliver_(job->ticket.id, std::move(job->answer));
  return true;
}

}  // namespace kvmprof::serve
