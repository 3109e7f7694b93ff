#include <linux/perf_event.h>

#include <gtest/gtest.h>

#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/live/profile_snapshot.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::live {
namespace {

// Sixteen samples, each with the branches 0x10 to 0x20 and 0x10 to 0x30.
class TwoBranches : public perfdata::RecordSource {
 public:
  TwoBranches() {
    metadata_.events.push_back(
        {.attr = {.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_BRANCH_STACK}});
    const std::array<uint64_t, 7> words = {2, 0x10, 0x20, 0, 0x10, 0x30, 0};
    perfdata::Sample sample{{}, perfdata::CpuMode::User};
    sample.ip = 0x24;
    sample.branch_stack = ByteReader(std::as_bytes(std::span(words)));
    encode_sample(sample, metadata_.events.front().attr, bytes_);
  }

  const perfdata::Metadata& metadata() const override { return metadata_; }
  std::optional<size_t> event_with_id(uint64_t /*id*/) const override { return 0; }
  perfdata::ReadStatistics statistics() const override { return {}; }
  void look_ahead(const std::function<bool(const perfdata::Record&)>& /*visit*/) override {}
  bool read(perfdata::RecordBatch& batch) override {
    ByteReader reader(bytes_);
    batch.records.assign(std::exchange(left_, 0), *perfdata::take_record(reader));
    return !batch.records.empty();
  }

 private:
  perfdata::Metadata metadata_;
  ByteBuffer bytes_;
  size_t left_ = 16;
};

TEST(FadingBranches, KeepBothEndsWhenTheEarlierStoreIsGone) {
  Diagnostics diagnostics;
  resolve::SampleResolver resolver(std::make_unique<TwoBranches>(), {}, diagnostics);
  const analysis::SortKeys keys = analysis::parse_sort_keys("symbol_from,addr_to,symbol", {});
  const analysis::ProfileSettings settings{.keys = keys, .counted = analysis::Counted::Branches};
  auto earlier = std::make_unique<ProfileSnapshot>(resolver.epoch(), settings);
  resolver.run(*earlier);
  resolver.start_epoch();
  ProfileSnapshot later(resolver.epoch(), settings);
  later.store().stacks().frames.intern({.dso_offset = 0x99});  // so that no id stays the same
  later.add_faded(*earlier);
  earlier.reset();

  const auto tables = build_tables(later.profile(), {.keys = keys}, later.filter(), later.store());
  TextBuffer text;
  for (const analysis::Row& row : tables.at(0).rows) {
    for (const analysis::SortKey key : keys)
      key.dimension->print({row, *key.dimension, later.store()}, text);
    text.print(" {}\n", row.leader.self.samples);
  }
  EXPECT_EQ(text.text(),
            "[H] 0x0000000000000010[H] 0x0000000000000020[H] 0x0000000000000020 14\n"
            "[H] 0x0000000000000010[H] 0x0000000000000030[H] 0x0000000000000030 14\n");
}

}  // namespace
}  // namespace kvmprof::live
