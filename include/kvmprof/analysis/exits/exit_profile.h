#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/analysis/exits/device_names.h"
#include "kvmprof/analysis/exits/exit_table.h"
#include "kvmprof/analysis/exits/loss_gaps.h"
#include "kvmprof/analysis/exits/steal_account.h"
#include "kvmprof/analysis/exits/vcpu_activity.h"
#include "kvmprof/analysis/samples/filter.h"

namespace kvmprof::analysis {

struct ExitSettings {
  KvmEventKind timed = KvmEventKind::Exit;  // whole exits, or one kind of access
  std::vector<ExitKey> keys;
  std::vector<std::string> label_keys;  // one for each ExitKey::OneLabel, in order
  FilterSettings filter;                // VMs, pids and times
  std::optional<int32_t> vcpu;
  bool excludes_steal = false;  // from the times of exits
  bool is_live = false;         // more records follow each settle()
  // Hears of each one that the table takes: when it ended, and how long it took.
  std::function<void(const GuestExit&, uint64_t end, uint64_t time)> on_exit;
};

struct VcpuTimes {
  const resolve::RecordedVm* vm = nullptr;
  int32_t vcpu = 0;
  std::array<uint64_t, kVcpuPhases> by_state{};
  uint64_t halted_in_vmm = 0;  // the part of Halted after the VMM had called the vCPU out of KVM
};

// What a report shows of one recording, or of several. It points into what gave it.
struct ExitFigures {
  const ExitSettings& settings;
  const ExitRows& table;
  std::vector<VcpuTimes> vcpus;
  std::vector<VmSteal> steal;
  uint64_t left_out = 0;  // exits whose end may have been lost, or came after their recording's
  // As ExitProfile's.
  bool knows_waiting = false;
  bool knows_takers = false;
  bool knows_vmm_time = false;
};

// A key of the table, with the label's own key for ExitKey::OneLabel.
struct ExitColumn {
  ExitKey key = ExitKey::Reason;
  std::string_view label_key;

  bool operator==(const ExitColumn&) const = default;
};
std::vector<ExitColumn> columns_of(const ExitSettings& settings);

// Pairs each exit with its entry as perf does, but never across lost records, and divides up the
// time of each vCPU.
class ExitProfile : public resolve::SampleSink {
 public:
  // Fails when the recording lacks the events that the settings need.
  ExitProfile(ExitSettings settings, resolve::SymbolStore& store,
              std::vector<LossGap> foreknown = {});

  void on_sample(const resolve::ResolvedSample& sample) override;
  void on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                   Name comm) override;
  void on_extension(const perfdata::Extension& extension, uint64_t time) override;
  std::optional<resolve::Focus> focus() override { return filter_->focus(); }

  // Brings the times of silent vCPUs up to the newest record. Call it before reading the results.
  void settle();
  // Forgets the results, and takes the exits under way from the present store to a later one.
  void start_over(resolve::SymbolStore& store);

  const ExitSettings& settings() const { return settings_; }
  const ExitTable& table() const { return *table_; }
  ExitFigures figures() const;
  // By VM and vCPU.
  std::vector<VcpuTimes> vcpus() const;
  // Otherwise the time spent waiting is part of that spent halted or handling exits.
  bool knows_waiting() const { return knows_waiting_; }
  // For each VM of vcpus(), in that order.
  std::vector<VmSteal> steal() const;
  // Otherwise steal() has neither takers nor usage.
  bool knows_takers() const { return knows_takers_; }
  // Otherwise the VMM's part of each exit counts as KVM's.
  bool knows_vmm_time() const {
    return decoder_.has(KvmEventKind::ToVmm) && decoder_.has(KvmEventKind::ToKvm);
  }
  // For which the events were on, within the filter's times. Zero unless kvmprof recorded them.
  uint64_t recorded_time() const;
  uint64_t dropped_exits() const { return dropped_; }
  // Those that have had no entry yet, and so are in no row.
  uint64_t unfinished_exits() const;
  // The results are right only if the profile was told of these beforehand.
  const std::vector<LossGap>& late_gaps() const { return gaps_.late(); }
  void note_missing_names(Diagnostics& diagnostics) const;
  void note_omitted_exits(Diagnostics& diagnostics) const;
  // Both of those, and the VMs that were asked for in vain.
  void note_shortcomings(Diagnostics& diagnostics) const;

 private:
  // A thread that runs a vCPU.
  struct VcpuThread {
    GuestExit exit;                 // the one under way
    std::optional<uint64_t> start;  // of what is being timed
    VcpuActivity activity;
    ExitClock clock;
    VcpuTimes* times = nullptr;  // none when it is filtered out
    StealAccount* account = nullptr;
    uint64_t since = 0;
    int32_t cpu = -1;
    uint32_t unanswered = 0;  // exits since the last entry that another exit has followed
    bool has_entered = false;
    VcpuWait wait;                            // its CPU and taker hold while the thread waits
    std::optional<perfdata::GuestTask> task;  // the last, if its turn is known
    // The exits since then, which the next task may show to be of the same.
    std::vector<std::pair<GuestExit, ExitTime>> unclaimed;
  };

  VcpuThread* find_thread(int32_t tid);
  void add_thread(const perfdata::SampleId& id, int32_t vcpu, VcpuActivity activity);
  VcpuTimes& times_of(const GuestExit& exit);
  StealAccount& account_of(const resolve::RecordedVm& vm);

  void on_entry(VcpuThread& thread, uint64_t time);
  void on_exit(VcpuThread& thread, const ExitReason& reason, const resolve::ResolvedSample& sample);
  void on_access(VcpuThread& thread, const GuestAccess& access, uint64_t time);
  void on_switch(const perfdata::SwitchRecord& change, const perfdata::SampleId& id);
  void on_heartbeat(const perfdata::Heartbeat& beat, uint64_t time);
  void on_taken(const perfdata::CpuTaken& taken, uint64_t time);
  void on_hold(const perfdata::VcpuHeld& hold, uint64_t time);
  void on_counters(const perfdata::VmCounters& counters, uint64_t time);
  void on_task(const perfdata::GuestTask& task);
  void wait_until(VcpuThread& thread, uint64_t time);
  void add_unclaimed(VcpuThread& thread, Name comm);
  void heed_gaps(VcpuThread& thread, uint64_t now);
  void spend(VcpuThread& thread, VcpuPhase state, uint64_t now) const;
  bool counts(const VcpuThread& thread) const;
  void complete(VcpuThread& thread, uint64_t end);

  ExitSettings settings_;
  resolve::SymbolStore* store_;
  KvmEventDecoder decoder_;
  std::optional<Filter> filter_;
  std::vector<perfdata::TimeSpan> spans_;
  LossGaps gaps_;
  std::optional<ExitTable> table_;
  absl::flat_hash_map<int32_t, VcpuThread> threads_;                          // by tid
  std::map<std::pair<resolve::RecordedVm::Rank, int32_t>, VcpuTimes> times_;  // by VM and vCPU
  std::map<resolve::RecordedVm::Rank, StealAccount> accounts_;
  DeviceNames devices_;
  uint64_t now_ = 0;
  uint64_t first_heartbeat_ = UINT64_MAX;
  uint64_t dropped_ = 0;
  bool knows_waiting_ = false;
  bool knows_takers_ = false;
  bool has_tasks_ = false;
  bool needs_access_ = false;
};

}  // namespace kvmprof::analysis
