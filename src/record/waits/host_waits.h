#pragma once

#include "collect/record_observer.h"
#include "collect/sample_source.h"
#include "waits/sleeper_reader.h"
#include "waits/wait_ledger.h"

namespace kvmprof::record {

// The source of offcpu-time. Under that event's id the kernel writes a sample whenever a thread
// leaves a CPU, and a record whenever one arrives. Those are kept from the file, put in time order,
// and replaced by samples whose periods are the times between.
// NOLINTNEXTLINE(misc-multiple-inheritance): both are interfaces, though with default methods
class HostWaits : public SampleSource, public RecordObserver {
 public:
  struct ThreadId {
    int pid;
    int tid;
  };

  struct Settings {
    size_t index = 0;
    perfdata::Event event;
    bool has_whole_cpus = false;
    std::function<std::vector<ThreadId>()> list_recorded_threads;
  };

  // `files` sees each stack as it is taken, since its program may be gone when the wait is written.
  HostWaits(Settings settings, RecordObserver& files);

  // Threads that are asleep already give no switch, so they are looked for in /proc.
  void look_for_sleepers() { misses_sleepers_ = true; }
  // No time counts from the moment before `switch_off` until the next SamplingBegan.
  void pause(const std::function<void()>& switch_off);
  // After two more passes of the collector, all waiting up to now has been written.
  void cut();
  // The same for good, once the events are off and a pass has emptied the rings.
  void finish();
  uint64_t switches() const { return switches_; }
  bool has_gaps() const { return has_gaps_; }

  void list_descriptors(const std::function<void(int)>& /*visit*/) const override {}
  void drain(events::DrainedRecords& batch) override;
  bool admits(size_t event, const perfdata::Sample& sample, bool is_own) override;
  bool admits_sideband(const perfdata::Sideband& sideband) override;
  uint64_t settled_until() const override { return settled_; }
  events::LostCounts lost() const override { return {}; }

  bool on_sample(size_t /*event*/, const perfdata::Sample& /*sample*/) override { return true; }
  void on_overflow(int /*cpu*/, uint64_t since, uint64_t until) override { add_gap(since, until); }
  void on_moment(Moment moment) override;
  void on_collected() override { complete_until_ = std::max(complete_until_, pass_began_); }

 private:
  struct Change {
    enum class Kind : uint8_t { Out, In, Asleep, Program, Exit, Cut, Gap };

    Kind kind;
    uint64_t time;
    int32_t tid = 0;
    uint64_t other_time = 0;  // since when, for Asleep; until when, for Gap
    ByteBuffer stack;         // a whole sample
  };

  uint64_t now() const;
  bool is_wanted(int32_t pid, int32_t tid);
  ByteBuffer keep_stack(perfdata::Sample sample);
  void add_gap(uint64_t since, uint64_t until);
  void add_sleepers();
  void apply(Change& change);
  void write_span(Bytes stack, uint64_t end, uint64_t length);

  Settings settings_;
  const perfdata::Attr& attr_ = settings_.event.attr;
  RecordObserver& files_;
  SleeperReader sleepers_{attr_};
  WaitLedger ledger_;
  std::vector<Change> changes_;
  ByteBuffer samples_;
  absl::flat_hash_map<int32_t, bool> wanted_processes_;
  uint64_t pass_began_ = 0;
  uint64_t complete_until_ = 0;  // all earlier changes have come
  uint64_t settled_ = 0;         // and up to here they have been applied
  uint64_t end_ = UINT64_MAX;
  uint64_t next_cut_ = 0;
  uint64_t next_search_ = 0;
  bool is_sampling_ = false;
  bool is_paused_ = false;
  bool misses_sleepers_ = false;
  bool has_gaps_ = false;
  uint64_t switches_ = 0;
};

}  // namespace kvmprof::record
