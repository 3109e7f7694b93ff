#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/perfdata/read/record_source.h"
#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/trace_settings.h"
#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::resolve {

// Which samples get a task, a frame and a stack. The others have only their fields.
enum class Resolved : uint8_t {
  All,
  Exits,  // each kvm_exit, as a sample of the guest at the instruction where it left
  None,
};

// Samples count only from one of the event `on` to the next of `off`. Either name may be empty.
struct EventSwitchSettings {
  std::string on;
  std::string off;
  bool shows_both = false;   // the samples that switch count too
  bool heeds_focus = false;  // a sample that the sink leaves out does not switch
};

struct ResolverSettings {
  Resolved resolved = Resolved::All;
  symbols::SearchPaths paths;
  ksyms::KernelFiles kernel_files;
  NamingSettings naming;
  bool guest_code = false;
  bool stacks = true;
  bool foresees_owners = true;  // which in perf's recordings takes a look ahead, and its memory
  size_t max_stack = 127;
  bool stitches_lbr = false;
  unwind::UnwinderKind unwinder = unwind::UnwinderKind::Builtin;
  size_t jobs = 1;
  EventSwitchSettings event_switch;
  std::optional<TraceSettings> trace;  // needs a source that can be read again
  // Only for a large file: hears of each new percentage read, and of 100 when the run is over.
  std::function<void(unsigned percent)> on_progress;
};

// Turns the records of a source into samples with names, for a sink. Its stores must not be used
// once it is gone. The calling thread follows the machines and calls the sink; other threads only
// read ahead and unwind, so the result is the same for any number of them.
class SampleResolver final : public SampleStream {
 public:
  SampleResolver(std::unique_ptr<perfdata::RecordSource> source, const ResolverSettings& settings,
                 Diagnostics& diagnostics);
  ~SampleResolver() override;

  const perfdata::RecordSource& source() const;
  const perfdata::Metadata& metadata() const { return source().metadata(); }
  SymbolStore& store() override { return *epoch(); }

  // `onlooker` gets each sample and verbatim record just before the sink does.
  void set_onlooker(SampleSink& onlooker);

  // In the end, run() fails if a guest's root was given for a VM that the recording lacks.
  void run(SampleSink& sink) override;
  unwind::StopCounts unwind_stops() const;
  // Each file that a guest's programs had mapped.
  std::vector<const Dso*> guest_files() const;
  // With KernelFiles::offered_to_several, run() leaves it to the caller to tell of these.
  ksyms::UnusedGuestFiles unused_guest_files() const;

  // For a pipe that is still being written: hands `sink` what has come, or a few megabytes of it,
  // and never waits. Returns whether more may be there already.
  bool catch_up(SampleSink& sink);
  // While set, only processes and their maps are followed.
  void skip_samples(bool skip);
  // The store that samples go into now.
  const std::shared_ptr<SymbolStore>& epoch() const;
  // Later samples go into a new store, which starts with only what is still mapped or running. The
  // earlier store stays as it is for as long as anyone shares it.
  void start_epoch();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::resolve
