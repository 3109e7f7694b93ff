#pragma once

#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/events/open/event_plan.h"
#include "kvmprof/events/rings/ring_set.h"
#include "kvmprof/events/trace/aux_buffers.h"

namespace kvmprof::events {

struct LostCounts {
  std::vector<uint64_t> samples;  // by event
  uint64_t sideband = 0;
};

// The open events: one for each planned event, thread and CPU, and a tracker beside them that
// reports what the threads map and start. In the file, the tracker passes for the first event.
// Where the threads of VMs would take too many descriptors, the events are on whole CPUs instead.
class EventSet {
 public:
  // Opens everything disabled, and adds the threads that start meanwhile to the targets.
  // Fails when none of the targets is left.
  EventSet(EventPlan plan, Targets& targets, std::optional<size_t> ring_size,
           Diagnostics& diagnostics);

  // The events as the file describes them.
  std::vector<perfdata::Event> file_events() const;
  const EventPlan& plan() const { return plan_; }
  RingSet& rings() { return rings_; }
  AuxBuffers& aux_buffers() { return aux_buffers_; }
  // Whether the rings also get the records of processes that are no targets, for the caller to
  // drop.
  bool sees_bystanders() const { return sees_bystanders_; }

  // Replaces the kernel's ids in whole records, one for each descriptor, by those of the file.
  void translate_ids(ByteBuffer& records) const;
  // Call this only when all that closed events wrote has been translated.
  void forget_closed_ids();

  size_t descriptors_per_thread() const;
  // Adds a process that no target has started, and so has no events yet. Throws Error.
  void attach_late(int pid, Diagnostics& diagnostics);

  void start_tracking();
  void start_sampling();
  // For the group of that event.
  void set_sampling(size_t event, bool on);
  bool is_sampling(size_t event) const { return sampled_groups_[plan_.events[event].leader]; }
  void stop() const;

  // Whether the events were on running threads, and all have ended along with their children.
  bool threads_have_ended() const { return follows_threads_ && thread_fds_.empty(); }
  // Brings that answer up to date. Like any poll of an event, this clears the readiness of the
  // event's ring (perf_poll), so drain the rings afterwards.
  void forget_ended_threads();
  // A descriptor that hangs up when it is worth calling that again, or -1.
  int next_to_end() const { return thread_fds_.empty() ? -1 : thread_fds_.back(); }
  // All that the kernel dropped, even where no later record told of it. Zero before Linux 6.0.
  LostCounts read_lost_counts() const;

 private:
  struct OpenEvent {
    UniqueFd fd;
    uint16_t event = 0;
    bool is_tracker = false;
    uint64_t id = 0;
  };

  void close_ended();
  void control(bool trackers, unsigned long request) const;
  void add_losses(const OpenEvent& opened, LostCounts& lost) const;
  bool reads_counts() const;
  bool whole_cpus_are_cheaper(const Targets& targets) const;
  void plan_tracker(const Targets& targets, Diagnostics& diagnostics);
  void attach_until_stable(Targets& targets, Diagnostics& diagnostics);
  size_t attach_all(const Targets& targets);
  void attach_to_whole_cpus();
  void detach_all();
  bool attach(const TargetThread& thread);
  void keep_counts_apart(int tid);
  bool open_trace(int tid);
  // Without a ring, the trace's group; with one, all others.
  bool open_events(int tid, int cpu, const Ring* ring);
  void add(OpenEvent opened, const Ring* ring, bool own_id = false);

  EventPlan plan_;
  std::optional<perfdata::Attr> tracker_attr_;  // none when the first event has to track
  RingSet rings_;
  AuxBuffers aux_buffers_;
  std::vector<OpenEvent> events_;
  std::vector<int> thread_fds_;
  std::vector<UniqueFd> uninherited_;
  bool follows_threads_;
  bool follows_children_;
  bool sees_bystanders_ = false;
  std::vector<bool> sampled_groups_;  // by leader
  LostCounts lost_by_closed_;
  absl::flat_hash_map<uint64_t, uint64_t> file_ids_;  // by the kernel's id
};

}  // namespace kvmprof::events
