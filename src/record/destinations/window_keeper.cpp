#include "destinations/window_keeper.h"

#include <fcntl.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/events/open/signals.h"

#include "host/this_machine.h"

namespace kvmprof::record {
namespace {

uint64_t nanoseconds_in(std::chrono::nanoseconds time) {
  return static_cast<uint64_t>(time.count());
}

}  // namespace

WindowKeeper::WindowKeeper(const RecordSettings& settings, const perfdata::Metadata& metadata,
                           const PipeMaker& make_pipe)
    : orders_(settings.window->orders),
      clock_(metadata.events.front().attr.clock_id),
      index_(metadata.events),
      recent_(metadata.events, nanoseconds_in(settings.window->span), settings.window->bytes),
      rounds_(metadata.events, std::bind_front(&RecentRecords::add, &recent_),
              [this] { end_round(); }) {
  const auto is_aside = [&](const perfdata::Event& event) {
    return std::ranges::count(settings.sampling.events_aside, event.name) > 0;
  };
  std::ranges::transform(metadata.events, std::back_inserter(is_aside_), is_aside);
  perfdata::Metadata piped = metadata;
  std::erase_if(piped.events, is_aside);
  pipe_ = make_pipe(piped);
}

void WindowKeeper::write(Bytes records) {
  rounds_.push(records);
  ByteReader reader(records);
  for (size_t start = 0; const auto record = perfdata::take_record(reader);
       start = reader.position()) {
    if (is_for_pipe(*record)) pipe_->write(records.subspan(start, reader.position() - start));
  }
}

bool WindowKeeper::is_for_pipe(perfdata::Record record) const {
  using enum perfdata::RecordType;
  if (record.type == Switch || record.type == SwitchCpuWide) return false;
  if (!perfdata::is_from_kernel(record.type)) return true;
  index_.locate(record);
  return !is_aside_[record.event];
}

void WindowKeeper::finish_init() {
  last_forgetting_ = clock_time(clock_);
  recent_.begin_at(last_forgetting_);
  pipe_->finish_init();
}

void WindowKeeper::flush(RecordingContents& contents) {
  pipe_->flush(contents);
  recent_.drop_old(clock_time(clock_));
  forget_unused(contents);
}

// Threads and cgroups may end without a record, and are forgotten when two looks have missed them.
// So a look waits until all that happened before the last one has left the window.
void WindowKeeper::forget_unused(RecordingContents& contents) {
  RotationPreamble* const preamble = recent_.preamble();
  if (preamble == nullptr || !preamble->has_passed(last_forgetting_)) return;
  preamble->prepare_switch(false, thread_is_gone);
  contents.forget_unused(*preamble);
  last_forgetting_ = clock_time(clock_);
}

bool WindowKeeper::wants_switch() {
  if (job_ || is_writing_) return false;
  std::optional<WindowOrder> order = orders_->take();
  if (order) job_ = std::make_shared<Job>(Job{std::move(*order), clock_time(clock_)});
  return order.has_value();
}

void WindowKeeper::end_round() {
  if (std::exchange(is_asked_, false) && job_) cut_ = rounds_.newest_time();
}

void WindowKeeper::switch_if_due(RecordingContents& contents) {
  if (!cut_ || *cut_ > rounds_.settled_time()) return;
  cut_.reset();
  const std::shared_ptr<Job> job = std::exchange(job_, nullptr);
  job->metadata = contents.completed_metadata();
  job->loan = recent_.lend(job->end - std::min(job->end, nanoseconds_in(job->order.length)));
  is_writing_ = true;
  writer_ = events::start_thread_without_signals("kvmprof-window", [this, job] {
    try {
      job->order.outcome.set_value(fill(*job));
    } catch (const std::exception& failure) {
      job->order.outcome.set_exception(std::make_exception_ptr(Error(failure.what())));
    }
    job->loan.reset();
    is_writing_ = false;
  });
  if (writer_.joinable()) return;
  is_writing_ = false;
  job->order.outcome.set_exception(
      std::make_exception_ptr(Error("cannot start a thread: " + errno_text(errno))));
}

WrittenWindow WindowKeeper::fill(Job& job) {
  perfdata::Metadata& metadata = job.metadata;
  // The wall clock may have been set in the weeks since the recording began.
  const clockid_t clock = metadata.events.front().attr.clock_id;
  const perfdata::ClockData now{.clock_id = static_cast<uint32_t>(clock),
                                .wall_ns = clock_time(CLOCK_REALTIME),
                                .clock_ns = clock_time(clock)};
  metadata.clock_data = now;

  UniqueFd copy(fcntl(job.order.file.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_errno("cannot write the recording");
  perfdata::Writer writer(std::move(copy), {.name = "the recording"}, metadata);
  const uint64_t start = job.loan->start();
  metadata.sample_times = job.loan->write_to(writer, encode_host_symbols);
  writer.finish(metadata);

  using std::chrono::nanoseconds;
  return {.file = std::move(job.order.file),
          .start = std::chrono::system_clock::time_point(
              nanoseconds(static_cast<int64_t>(start + now.wall_ns - now.clock_ns))),
          .length = nanoseconds(static_cast<int64_t>(job.end - std::min(job.end, start))),
          .lacked_room = job.loan->lacked_room()};
}

}  // namespace kvmprof::record
