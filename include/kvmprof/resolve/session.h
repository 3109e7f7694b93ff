#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"
#include "kvmprof/resolve/machines/comm_history.h"
#include "kvmprof/resolve/store/stacks.h"
#include "kvmprof/resolve/store/symbolizer.h"
#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::resolve {

class TableCompactor;

struct RecordedVm {
  int32_t pid = 0;  // of its VMM
  std::string name;
  std::string uuid;
  std::string label;  // printable: the name, or else the pid
  bool guessed_stacks = false;
};

// "[host]" for no VM.
std::string_view machine_label(const RecordedVm* vm);

// Who ran when a sample was taken. Names and VMs last as long as the session.
struct Task {
  Name comm = nullptr;             // printable
  const RecordedVm* vm = nullptr;  // none for a sample of the host, even if a VMM ran
  int32_t vcpu = -1;
  int32_t guest_pid = -1;  // as the guest's kernel counts them, when the recording tells
  int32_t guest_tid = -1;
};

struct ResolvedSample {
  const perfdata::Sample& fields;
  size_t event;
  uint64_t period;
  Task task;
  FrameId frame;
  StackId stack;
};

class SampleSink {
 public:
  virtual ~SampleSink() = default;
  virtual void on_sample(const ResolvedSample& sample) = 0;
  // Comes after the record has taken effect.
  virtual void on_sideband(const perfdata::Record& /*record*/,
                           const perfdata::Sideband& /*decoded*/, Name /*comm*/) {}
  // May come ahead of samples that wait to be unwound.
  virtual void on_extension(const perfdata::Extension& /*extension*/, uint64_t /*time*/) {}
  // Ends the reading early. What has been read by then still arrives.
  virtual bool has_enough() const { return false; }
};

// Which samples get a task, a frame and a stack. The others have only their fields.
enum class Resolved : uint8_t {
  All,
  Exits,  // each kvm_exit, as a sample of the guest at the instruction where it left
  None,
};

struct SessionSettings {
  Resolved resolved = Resolved::All;
  symbols::SearchPaths paths;
  ksyms::KernelFiles kernel_files;
  NamingSettings naming;
  bool guest_code = false;
  bool stacks = true;
  size_t max_stack = 127;
  unwind::UnwinderKind unwinder = unwind::UnwinderKind::Builtin;
  size_t jobs = 1;
  // Only for a large file: hears of each new percentage read, and of 100 when the run is over.
  std::function<void(unsigned percent)> on_progress;
};

// Turns one recording into samples with names.
class Session {
 public:
  Session(const std::string& path, const SessionSettings& settings, Diagnostics& diagnostics);
  ~Session();

  const perfdata::Reader& reader() const;
  const perfdata::Metadata& metadata() const { return reader().metadata(); }
  const Stacks& stacks() const;
  Symbolizer& symbolizer();
  Workers& workers();
  Diagnostics& diagnostics();
  // In the host's kernel as it is at the present record.
  std::optional<perfdata::KernelFunction> kernel_function_at(uint64_t address) const;

  // The VM of a VMM that is known to run one. From now on it is among vms().
  const RecordedVm& vm_of(int32_t pid);

  // Hands `sink` everything in time order, on this thread. In the end it fails if a guest's root
  // was given for a VM that the recording lacks.
  void run(SampleSink& sink);

  // For a pipe that is still being written: hands `sink` what has come, or a few megabytes of it,
  // and never waits. Returns whether more may be there already.
  bool catch_up(SampleSink& sink);
  // While set, only processes and their maps are followed.
  void skip_samples(bool skip);
  // Keeps such a session from growing. Every name, frame, stack, function, Dso and ended VM that
  // was handed out becomes invalid, unless `carry_over` gives it to the compactor.
  void renew(const std::function<void(TableCompactor&)>& carry_over);

  // These hold once the session has run.
  uint64_t lost_samples() const;
  unwind::StopCounts unwind_stops() const;
  std::vector<const RecordedVm*> vms() const;
  // Each file that a guest's programs had mapped.
  std::vector<const Dso*> guest_files() const;
  const CommHistory& comm_history() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::resolve
