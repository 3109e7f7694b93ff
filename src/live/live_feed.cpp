#include "kvmprof/live/live_feed.h"

#include <algorithm>

namespace kvmprof::live {
namespace {

constexpr uint64_t kSamplesToJudgeNames = 100;

}  // namespace

LiveFeed::LiveFeed(record::LiveRecorder& recorder, const Settings& settings,
                   Diagnostics& diagnostics)
    : LiveReader(recorder, settings.resolver, settings.interval, diagnostics),
      diagnostics_(diagnostics),
      past_(settings.past),
      filter_(settings.filter),
      shown_(std::make_shared<ProfileSnapshot>(resolver().epoch(), settings.profile)),
      incoming_(std::make_shared<ProfileSnapshot>(resolver().epoch(), settings.profile, filter_)),
      judges_names_(analysis::has(settings.profile.keys, analysis::dimensions::kSymbol) ||
                    settings.profile.counted == analysis::Counted::Branches) {}

void LiveFeed::read() {
  // While nobody refreshes, samples would pile up without bound.
  const bool skips = Clock::now() > interval_end() + std::chrono::seconds(1);
  resolver().skip_samples(skips);
  read_into(*incoming_);
  if (!skips) last_taken_ = Clock::now();
}

void LiveFeed::refresh() {
  const uint64_t samples = incoming_samples();
  const std::chrono::duration<double> span = last_taken_ - interval_start();
  samples_per_second_ = span.count() > 0 ? static_cast<double>(samples) / span.count() : 0;
  // Only once, since the share would differ each time.
  if (judges_names_ && samples >= kSamplesToJudgeNames) {
    incoming_->profile().name_coverage().note_unnamed(incoming_->store(), diagnostics_);
    judges_names_ = false;
  }
  if (past_ == Past::Fades) incoming_->add_faded(*shown_);
  shown_ = std::move(incoming_);
  resolver().start_epoch();
  incoming_ =
      std::make_shared<ProfileSnapshot>(resolver().epoch(), shown_->profile().settings(), filter_);
  start_interval();
}

std::vector<analysis::Table> LiveFeed::tables(const analysis::HistogramSettings& settings,
                                              size_t max_rows) {
  std::vector<analysis::Table> tables =
      analysis::build_tables(shown_->profile(), settings, shown_->filter(), shown_->store());
  for (analysis::Table& table : tables) table.rows.resize(std::min(table.rows.size(), max_rows));
  return tables;
}

std::string LiveFeed::rate() const { return fmt::format("{:.0f} samples/s", samples_per_second_); }

}  // namespace kvmprof::live
