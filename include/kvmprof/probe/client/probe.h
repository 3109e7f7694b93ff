// The probe: a process for each VM that does all that touches it, so that neither hostile memory
// nor a blocked read harms the recording, and nothing that befalls the recorder harms the VM.
#pragma once

#include <linux/perf_event.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/perfdata/format/attr.h"
#include "kvmprof/probe/protocol/probe_counts.h"

namespace kvmprof::probe {

// What the watcher, a thread of the probe, can do.
class ProbeLink {
 public:
  virtual ~ProbeLink() = default;

  // Of any size. It waits in a queue if need be, and arrives in order with the samples.
  virtual void send(Bytes message) = 0;
  // They come out of the recorder's own.
  virtual Diagnostics& diagnostics() = 0;
  // False, at once, when the recording ends. The watcher then has a second to return.
  virtual bool sleep(std::chrono::milliseconds time) = 0;

  // No vCPU is touched before the first plan or ask_for_registers(), either of which vouches that
  // the guest is not encrypted. While there is none, samples have no stacks and no tasks.
  virtual void publish(guest::GuestPlans plans) = 0;
  // What it hears goes into the recording.
  virtual guest::SpaceListener& spaces() = 0;
  // For a plan that takes registers to make. Gives those of a recent sample; nothing at first.
  virtual std::optional<guest::VcpuState> ask_for_registers() = 0;
};

// The event that takes the place of the recorder's first one on each vCPU's thread.
struct ProbeSampling {
  perfdata::Attr attr;  // as in the file: a clock or cycles, with a clock id
  uint64_t id = 0;      // for its samples to bear
  size_t max_frames = 127;

  // Or else only tasks.
  bool takes_stacks() const { return attr.samples(PERF_SAMPLE_CALLCHAIN); }
  std::string_view purpose() const { return takes_stacks() ? "guest stacks" : "guest tasks"; }
};

struct ProbeSettings {
  int vmm = 0;
  std::optional<ProbeSampling> stacks;      // without it nothing is traced
  std::function<void(ProbeLink&)> watcher;  // runs in the probe; what it throws becomes a note
};

// Why `attr` cannot stop vCPUs. Empty when it can.
std::string_view unfit_for_guest_stacks(const perfdata::Attr& attr);

// The recorder's handle. The recorder must have one thread, since this forks.
class Probe {
 public:
  // The bytes last until it returns.
  struct Receiver {
    std::function<void(Bytes)> message;  // the watcher's
    std::function<void(Bytes)>
        sample;  // whole records: extensions, and samples as in ProbeSampling
  };

  Probe(const ProbeSettings& settings, Diagnostics& diagnostics);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  // Stops it, if that was not done.
  ~Probe();

  // Lets it attach to vCPUs, as soon as the watcher does too.
  void start_sampling();

  // Readable when receive() has work. -1 once the probe has ended.
  int fd() const;
  // Does not wait. When it finds that the probe died, it says so and puts the VMM back as it was.
  void receive(const Receiver& receiver);
  bool has_ended() const { return fd() < 0; }

  // Whether the probe sampled this thread at that time, so that the recorder's own sample of the
  // first event must go. It is up to date for every sample that is in a ring.
  bool covers(int tid, uint64_t time) const;

  // Does not wait, so that many probes can end at once.
  void ask_to_stop();
  // Receives until the probe has ended, for a bounded time. The VMM is then as it was.
  void stop(const Receiver& receiver);

  // They outlast the probe, however it ends.
  const ProbeCounts& counts() const;

 private:
  class Process;
  std::unique_ptr<Process> process_;
};

}  // namespace kvmprof::probe
