#include "kvmprof/resolve/merge/merged_recordings.h"

#include <linux/perf_event.h>

#include <deque>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/resolve/resolve_counters.h"

#include "heard.h"

namespace kvmprof::resolve {
namespace {

using Texts = std::vector<std::string>;

struct MadeUpRecording {
  Texts events = {"cycles"};  // each has one sample, at 1, 2 and so on
  uint64_t wall_lead = 0;
  bool is_unreadable = false;
  bool breaks_off = false;
  uint64_t undecoded = 0;
};

class MadeUpSource : public perfdata::RecordSource {
 public:
  explicit MadeUpSource(const MadeUpRecording& recording) : breaks_off_(recording.breaks_off) {
    if (recording.is_unreadable) fail("no recording");
    metadata_.traits = perfdata::RecordingTraits{.wall_lead = recording.wall_lead};
    const perfdata::Attr attr{.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME};
    for (uint16_t index = 0; const std::string& name : recording.events) {
      metadata_.events.push_back({.attr = attr, .name = name, .leader = index});
      const perfdata::Sample sample{{.pid = 1, .tid = 1, .time = index + 1U},
                                    perfdata::CpuMode::User};
      encode_sample(sample, attr, bytes_.emplace_back());
      ByteReader reader(bytes_.back());
      records_.emplace_back(*perfdata::take_record(reader)).event = index++;
    }
  }

  const perfdata::Metadata& metadata() const override { return metadata_; }
  std::optional<size_t> event_with_id(uint64_t) const override { return 0; }
  perfdata::ReadStatistics statistics() const override { return {}; }
  void look_ahead(const std::function<bool(const perfdata::Record&)>&) override {}
  bool read(perfdata::RecordBatch& batch) override {
    if (records_.empty() && breaks_off_) fail("disk error");
    batch.records = std::exchange(records_, {});
    return !batch.records.empty();
  }

 private:
  bool breaks_off_;
  perfdata::Metadata metadata_;
  std::deque<ByteBuffer> bytes_;
  std::vector<perfdata::Record> records_;
};

struct MadeUpRecordings : RecordingOpener {
  size_t count() const override { return all.size(); }
  std::string name_of(size_t index) const override { return fmt::format("file{}", index); }
  std::unique_ptr<perfdata::RecordSource> open_source(size_t index, Diagnostics&) const override {
    return std::make_unique<MadeUpSource>(all[index]);
  }
  SampleResolver open(size_t index, size_t /*jobs*/, const Progress& /*on_progress*/,
                      Diagnostics& diagnostics) const override {
    if (all[index].undecoded > 0) diagnostics.count(kUndecodedRecords, all[index].undecoded);
    return {open_source(index, diagnostics), {}, diagnostics};
  }

  // "EVENT@TIME" for each sample.
  Texts merge(const MergeSettings& settings = {}) {
    MergedRecordings merged(*this, settings, diagnostics);
    Texts samples;
    SampleVisitor sink([&](const ResolvedSample& sample) {
      const std::string& event = merged.store().metadata().events[sample.event].name;
      samples.push_back(fmt::format("{}@{}", event, sample.fields.time));
    });
    merged.run(sink);
    return samples;
  }

  std::vector<MadeUpRecording> all;
  Texts notes;
  Diagnostics diagnostics{as_lines([this](std::string_view line) { notes.emplace_back(line); })};
};

TEST(MergedRecordings, EventsPairByNameAndTimesGoOnTheWallClock) {
  MadeUpRecordings recordings;
  recordings.all = {{{"cycles", "faults"}, 500}, {{"misses", "cycles"}, 100}};
  EXPECT_EQ(recordings.merge(), Texts({"cycles@501", "faults@502", "misses@101", "cycles@102"}));
}

TEST(MergedRecordings, TheOrderIsTheFilesForAnyJobsAndBuffers) {
  MadeUpRecordings recordings;
  Texts expected;
  for (uint64_t lead = 10; lead < 500; lead += 10) {
    recordings.all.push_back({{"a", "a", "a"}, lead});
    for (const uint64_t time : {1U, 2U, 3U}) expected.push_back(fmt::format("a@{}", lead + time));
  }
  EXPECT_EQ(recordings.merge({.jobs = 4}), expected);
  EXPECT_EQ(recordings.merge({.jobs = 4, .buffered_samples = 2}), expected);
}

TEST(MergedRecordings, NotesThatAreAlikeAreToldOnce) {
  MadeUpRecordings recordings;
  recordings.all = {{}, {.undecoded = 3}, {.undecoded = 4}, {.undecoded = 5}};
  recordings.merge({.jobs = 2});
  EXPECT_EQ(recordings.notes, Texts{"file1, and 2 more recordings alike: undecoded_records 3"});
}

TEST(MergedRecordings, AFailureCostsOnlyItsRecording) {
  MadeUpRecordings recordings;
  recordings.all = {
      {.is_unreadable = true}, {.wall_lead = 10, .breaks_off = true}, {.wall_lead = 20}};
  EXPECT_EQ(recordings.merge({.buffered_samples = 1}), Texts({"cycles@11", "cycles@21"}));
  EXPECT_EQ(recordings.notes, Texts({"file0: recording_left_out no recording",
                                     "file1: recording_broke_off disk error"}));
  recordings.all.pop_back();
  EXPECT_THROW(recordings.merge(), Error);
}

TEST(MergedRecordings, AFailureOfTheSinkEndsTheRun) {
  MadeUpRecordings recordings;
  recordings.all.resize(20);
  MergedRecordings merged(recordings, {.jobs = 4}, recordings.diagnostics);
  size_t calls = 0;
  SampleVisitor sink([&](const ResolvedSample&) {
    if (++calls == 3) fail("disk full");
  });
  EXPECT_THROW(merged.run(sink), Error);
  EXPECT_EQ(calls, 3U);
}

}  // namespace
}  // namespace kvmprof::resolve
