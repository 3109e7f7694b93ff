#include "live_feed.h"

#include <poll.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/error.h"

namespace kvmprof {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLongestRead{80};
// A recorder that had filled the pipe needs a moment to fill it again.
constexpr milliseconds kTimeToRefill{1};
constexpr uint64_t kSamplesToJudgeNames = 100;

std::unique_ptr<Session> open_session(LiveRecorder& recorder, const SessionSettings& settings,
                                      Notes& notes) {
  try {
    return std::make_unique<Session>(recorder.path(), settings, notes);
  } catch (const Error&) {
    recorder.stop();  // it knows better why nothing came
    throw;
  }
}

bool wait_for_either(int fd, int other_fd, milliseconds timeout) {
  std::array<pollfd, 2> watched{{{fd, POLLIN, 0}, {other_fd, POLLIN, 0}}};
  return poll(watched.data(), watched.size(), static_cast<int>(timeout.count())) > 0;
}

}  // namespace

LiveFeed::LiveFeed(LiveRecorder& recorder, const Settings& settings, Notes& notes)
    : recorder_(recorder),
      notes_(notes),
      interval_(settings.interval),
      past_(settings.past),
      session_(open_session(recorder, settings.session, notes)),
      profile_(*session_, settings.profile),
      judges_names_(has(settings.profile.keys, SortKey::Symbol)) {}

void LiveFeed::read() {
  const Clock::time_point limit = Clock::now() + kLongestRead;
  // While nobody refreshes, samples would pile up without bound.
  const bool skips = Clock::now() > last_refresh_ + interval_ + std::chrono::seconds(1);
  session_->skip_samples(skips);
  while (!has_ended_ && Clock::now() < limit) {
    const bool was_last = recorder_.has_ended();
    if (session_->catch_up(profile_.incoming())) continue;
    has_ended_ = was_last;
    if (!wait_for_either(recorder_.fd(), -1, kTimeToRefill)) break;
  }
  if (!skips) last_taken_ = Clock::now();
  recorder_.pass_on_notes();
}

void LiveFeed::wait(int other_fd) const {
  const auto left = std::chrono::ceil<milliseconds>(last_refresh_ + interval_ - Clock::now());
  wait_for_either(recorder_.fd(), other_fd, std::max(left, milliseconds(0)));
}

void LiveFeed::refresh(const std::function<void(Carrier&)>& carry_also) {
  const uint64_t samples = profile_.incoming_samples();
  const std::chrono::duration<double> span = last_taken_ - last_refresh_;
  samples_per_second_ = span.count() > 0 ? static_cast<double>(samples) / span.count() : 0;
  // Only once, since the share would differ each time.
  if (judges_names_ && samples >= kSamplesToJudgeNames) {
    profile_.filter().note_unnamed_samples(notes_);
    judges_names_ = false;
  }
  profile_.refresh(past_, carry_also);
  last_refresh_ = Clock::now();
}

std::vector<Table> LiveFeed::tables(const HistogramSettings& settings, size_t max_rows) {
  std::vector<Table> tables =
      build_tables(profile_.shown(), settings, profile_.filter(), *session_);
  for (Table& table : tables) table.rows.resize(std::min(table.rows.size(), max_rows));
  return tables;
}

std::string LiveFeed::rate() const { return fmt::format("{:.0f} samples/s", samples_per_second_); }

}  // namespace kvmprof
