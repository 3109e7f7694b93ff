// The probe: a process for each VM that does all that touches it, so that neither hostile memory
// nor a blocked read harms the recording, and nothing that befalls the recorder harms the VM.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/probe/protocol/probe_channel.h"
#include "kvmprof/probe/protocol/probe_settings.h"
#include "kvmprof/probe/protocol/probe_shared_memory.h"
#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::probe {

// Why `attr` cannot stop vCPUs. Empty when it can.
std::string_view unfit_for_guest_stacks(const perfdata::Attr& attr);

// The recorder's handle on one probe, for one thread at a time. The probe starts by exec, so the
// recorder may have other threads. A probe learns of the recorder's death from its socket, not from
// PR_SET_PDEATHSIG, and so outlives the thread that started it. When the probe dies instead, this
// class starts a successor, which restores the VMM from the undo log in the shared memory.
class Probe {
 public:
  struct Receiver {
    std::function<void(WatchReport)> report;
    // Whole records, valid during the call: extensions, and samples as in ProbeSampling.
    std::function<void(Bytes)> sample;
    Diagnostics::Sink note;
    // One that the probe did not find in its TablePool.
    std::function<void(Bytes)> table;
  };

  struct Sampled {
    bool holds = false;
    bool waits = false;

    bool operator==(const Sampled&) const = default;
  };

  Probe(const ProbeSettings& settings, const std::optional<kvm::KvmMemslots>& memslots,
        Diagnostics& diagnostics);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  // Stops the probe, if that was not done.
  ~Probe();

  // With `holds`, the probe attaches to vCPUs as soon as its watcher lets it; without, it lets go
  // of them. Before holds go on again, ask covers() about all samples so far.
  void set_sampling(Sampled sampled);
  bool is_switching() const { return shared_.is_switching && !has_ended(); }
  // A probe that is told of no sample of its VMM comes to rest, and says so in its last report.
  void note_sample(uint64_t time) { shared_.note_activity(time); }
  void rouse() const;
  void update_memslots(const std::optional<kvm::KvmMemslots>& memslots);

  // Readable when receive() has work. -1 once the probe has ended.
  int fd() const { return socket_.get(); }
  // Does not wait, unless the probe has died and the VMM must be restored.
  void receive(const Receiver& receiver);
  bool has_ended() const { return !socket_; }

  // Whether the probe sampled this thread at that time, so that the recorder's own sample of the
  // first event must go. The answer is up to date for every sample that is in a ring. The probe
  // learns from the question that the thread has run.
  bool covers(int tid, uint64_t time);

  // A probe that was stopped while it traced nothing has no dead man's switch, yet covers samples.
  void kill_if_stopped() const;
  // Does not wait, so that many probes can end at once.
  void ask_to_stop() const;
  // Receives until the probe has ended, for a bounded time. The VMM is then as it was.
  void stop(const Receiver& receiver);

  // The counts outlast the probe, however it ends.
  const ProbeCounts& counts() const { return shared_.counts; }
  // So does this, in nanoseconds.
  uint64_t cpu_time() const;
  int pid() const { return pid_; }

 private:
  void reap_and_restore(std::chrono::milliseconds patience);
  bool reap(int pid, std::chrono::milliseconds patience);
  bool has_changes() const;

  int vmm_;
  clockid_t clock_;
  Diagnostics& diagnostics_;
  UniqueFd memfd_;
  MemoryMap memory_;
  ProbeSharedMemory& shared_;
  UniqueFd socket_;
  ProbeInbox inbox_;
  std::optional<kvm::KvmMemslots> memslots_;  // as last published
  int pid_ = -1;
  uint64_t reaped_cpu_time_ = 0;
};

}  // namespace kvmprof::probe
