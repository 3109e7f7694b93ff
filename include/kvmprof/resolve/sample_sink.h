// Samples with names, as analysis and output get them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>

#include "kvmprof/base/choices.h"
#include "kvmprof/perfdata/read/verbatim.h"
#include "kvmprof/resolve/store/symbol_store.h"

namespace kvmprof::resolve {

class Surroundings;
struct Origin;

// Where a sample's time went. The last is for the host's programs other than VMMs.
enum class Side : uint8_t { Guest, HostKernel, Vmm, HostUser };

constexpr auto kSides = std::to_array<Choice<Side>>({{"guest", Side::Guest},
                                                     {"host-kernel", Side::HostKernel},
                                                     {"vmm", Side::Vmm},
                                                     {"host-user", Side::HostUser}});

constexpr std::string_view name_of(Side side) { return kSides[static_cast<size_t>(side)].name; }

// Who ran when a sample was taken.
struct Task {
  Name comm = nullptr;             // printable
  const RecordedVm* vm = nullptr;  // none for a sample of the host, even if a VMM ran
  int32_t vcpu = -1;
  int32_t guest_pid = -1;  // as the guest's kernel counts them, when the recording tells
  int32_t guest_tid = -1;
  Name guest_cgroup = nullptr;  // short and printable, and kept among the comms
  // Of a guest's task that waits: the letter of /proc/PID/stat, or '?'. Zero for one that runs.
  char guest_state = 0;
  // How often that task has left a CPU since its last sample as one that waits. These add up to
  // zero for a task that never ran during the recording.
  uint32_t guest_switches = 0;
  bool wait_goes_on = false;          // the resolver will repeat the sample
  const RecordedVm* owner = nullptr;  // the guest that ran, or for which the host did
  Side side = Side::HostUser;
  // Of the host's thread, when the recording tells. Both are printable, and kept among the comms.
  Name cgroup = nullptr;
  Name cgroup_namespace = nullptr;  // "DEVICE/0xINODE"
  const Origin* origin = nullptr;   // belongs to the stream, and so outlasts epochs

  bool operator==(const Task&) const = default;
};

// The same task in the store of a later epoch.
inline Task import_task(Task task, StoreImporter& importer) {
  task.comm = importer.import_comm(task.comm);
  for (Name* const name : {&task.guest_cgroup, &task.cgroup, &task.cgroup_namespace}) {
    if (*name) *name = importer.import_comm(*name);
  }
  task.vm = importer.import(task.vm);
  task.owner = importer.import(task.owner);
  return task;
}

struct TraceDetail;
struct TraceError;

// The task, the frame and the stack belong to a SymbolStore. The rest lasts for one call of a sink.
struct ResolvedSample {
  const perfdata::Sample& fields;
  size_t event;
  uint64_t period;
  Task task;
  FrameId frame;
  StackId stack;
  const AddressSpace* host_kernel = nullptr;   // for the addresses in a tracepoint's fields
  const TraceDetail* trace = nullptr;          // for a sample that was made from a hardware trace
  const Surroundings* surroundings = nullptr;  // none for a sample that is only repeated
};

// Lasts for one call of a sink.
struct ResolvedVerbatim : perfdata::VerbatimRecord {
  Name comm = nullptr;  // of the thread that ran
  const AddressSpace* host_kernel = nullptr;
};

// What a sink shows of the samples that it gets. The resolver's notes speak of that alone.
struct Focus {
  std::function<bool(const ResolvedSample&)> has_task;  // by all about the sample but its code
  std::function<bool(const ResolvedSample&)> has_code;
  // For the other samples of a task: a file may be shown as a caller, and a symbol that was asked
  // for may be in a file that has no names.
  std::function<bool(FrameId)> has_file;
  bool has_outer_frames = true;  // otherwise it is no news that a stack is not whole
};

// Gets its calls in the order of the records, on one thread, each after its record has taken
// effect.
class SampleSink {
 public:
  virtual ~SampleSink() = default;
  // A hint for prefetching: these are likely to be the own frames of the next samples.
  virtual void expect(std::span<const FrameId> /*frames*/) {}
  virtual void on_sample(const ResolvedSample& /*sample*/) {}
  virtual void on_sideband(const perfdata::Record& /*record*/,
                           const perfdata::Sideband& /*decoded*/, Name /*comm*/) {}
  virtual void on_extension(const perfdata::Extension& /*extension*/, uint64_t /*time*/) {}
  // Only for those that the source was told to copy, and before they take effect.
  virtual void on_verbatim(const ResolvedVerbatim& /*verbatim*/) {}
  virtual void on_trace_error(const TraceError& /*error*/) {}
  // None for a sink that leaves nothing out.
  virtual std::optional<Focus> focus() { return std::nullopt; }
  // Whether the symbols of all samples in its focus will be needed, but not before the last one.
  virtual bool names_at_the_end() const { return false; }
  // Ends the reading early. What has been read by then still arrives.
  virtual bool has_enough() const { return false; }
};

// A sink for samples alone, made of a function.
template <typename Visit>
struct SampleVisitor final : SampleSink {
  explicit SampleVisitor(Visit visit, std::optional<Focus> shown = {})
      : visit(std::move(visit)), shown(std::move(shown)) {}
  void on_sample(const ResolvedSample& sample) override { visit(sample); }
  std::optional<Focus> focus() override { return shown; }
  bool names_at_the_end() const override { return names_later; }

  Visit visit;
  std::optional<Focus> shown;
  bool names_later = false;
};

// One pass over a recording, for code that can make its sink only once it has seen the store.
class SampleStream {
 public:
  virtual ~SampleStream() = default;
  virtual SymbolStore& store() = 0;
  virtual void run(SampleSink& sink) = 0;
  // Otherwise time starts over with each of several recordings.
  virtual bool is_in_time_order() const { return true; }
};

}  // namespace kvmprof::resolve
