#include <fcntl.h>

#include <filesystem>
#include <functional>

#include "kvmprof/analysis/why/counted_causes.h"
#include "kvmprof/analysis/why/guest_causes.h"
#include "kvmprof/analysis/why/host_causes.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/why/diagnosis_printer.h"
#include "kvmprof/record/recorder.h"

#include "commands.h"
#include "options/guest_operand.h"
#include "options/reading/exit_options.h"
#include "options/reading/reading_options.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kUsualWatch{5000};
constexpr milliseconds kShortestWatch{1000};
constexpr milliseconds kLongestWatch{600'000};
// Enough for the hottest functions, at half the cost of `record -g`.
constexpr std::string_view kClockEvent = "cpu-clock/freq=49,call-graph=dwarf/";

milliseconds watch_value(std::string_view text) {
  const milliseconds time(parse_scaled(text, 1000).value_or(0));
  if (time < kShortestWatch || time > kLongestWatch) {
    fail_usage("expected seconds from 1 to 600, not '{}'", text);
  }
  return time;
}

// It never has a name, so nothing of a tenant stays behind, however kvmprof ends.
UniqueFd create_scratch_file() {
  const CallersRights rights;
  std::error_code none;
  const std::string folder = std::filesystem::temp_directory_path(none);
  UniqueFd file(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (!file) fail_errno("cannot create a temporary file; give -o FILE, or set TMPDIR");
  return file;
}

// A VM that was paused throughout is known by its description alone.
const resolve::RecordedVm& select_recorded_vm(resolve::SymbolStore& store,
                                              const VmSelector& selector) {
  const auto is_selected = [&](const resolve::RecordedVm* vm) { return selector.selects(*vm); };
  std::vector<const resolve::RecordedVm*> vms = store.vms();
  if (std::ranges::none_of(vms, is_selected)) vms = store.vm_lives().with_vmms();
  if (vms.empty()) fail("no vCPU ran in this recording");
  std::vector<std::string_view> labels;
  labels.reserve(vms.size());
  for (const resolve::RecordedVm* const vm : vms) labels.push_back(vm->label);
  std::erase_if(vms, std::not_fn(is_selected));
  if (vms.empty()) {
    fail("no VM matches '{}'; the recording has {}", printable(selector.text()),
         join(labels, ", "));
  }
  if (vms.size() > 1) fail_usage("name one of the recording's VMs: {}", join(labels, ", "));
  return *vms.front();
}

struct HostFindings {
  analysis::Diagnosis diagnosis;
  resolve::RecordedVm vm;
};

HostFindings diagnose_by_exits(const ReadingOptions& reading, const VmSelector& selector,
                               std::optional<int> vmm, Context& context) {
  HostFindings findings;
  read_exits(reading, analysis::exit_settings_for_diagnosis(reading.filter), context,
             [&](const analysis::ExitProfile& profile, resolve::SymbolStore& store) {
               // A VM that was just watched is known even if none of its vCPUs ran.
               const resolve::RecordedVm& vm = vmm && store.vms().empty()
                                                   ? store.vm_lives().present(*vmm)
                                                   : select_recorded_vm(store, selector);
               findings = {analysis::diagnose_host(profile, vm), vm};
               if (findings.diagnosis.duration == 0 && !reading.filter.times.text().empty())
                 fail("the recording has nothing of {} in the times of --time", vm.label);
               profile.note_omitted_exits(context.diagnostics);
             });
  return findings;
}

// Nothing when the recording has exits, which tell more, or has no counters either.
std::optional<HostFindings> diagnose_by_counters(const ReadingOptions& reading,
                                                 const VmSelector& selector, Context& context) {
  resolve::SampleResolver resolver = reading.open(context.diagnostics);
  resolve::SymbolStore& store = resolver.store();
  if (analysis::KvmEventDecoder(store.metadata()).has(analysis::KvmEventKind::Exit))
    return std::nullopt;
  analysis::CountedCauses counted(reading.filter.times, store);
  resolver.run(counted);
  if (counted.empty()) return std::nullopt;
  const resolve::RecordedVm& vm = select_recorded_vm(store, selector);
  return HostFindings{counted.diagnose(vm), vm};
}

class WhyCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-d,--duration", "SECONDS", "watch for this long (default: 5)",
                  parse_into(recording_.duration, watch_value));
    options.value("-o,--output", kFileValue, "keep the recording", recording_.output);
    options.value("-i,--input", kFileValue, "explain a recording that was kept", reading_.input);
    options.flag("--json", "print all causes as JSON", as_json_);
    options.flag("--no-guest-files",
                 "keep the symbols and code of the guest's programs out of the recording",
                 [this](bool on) { recording_.copies_guest_files = !on; });
    declare_ring_size(options, recording_.sampling);
    declare_jobs(options, reading_.resolver.jobs);
    options.value("--time", "SPANS", "with -i, explain only these times, as for report",
                  [this](auto text) { reading_.filter.times = analysis::TimeRanges(text); });
    options.yield_abbreviations();
  }

  int run(const Arguments& operands, Context& context) override {
    check_usage(operands);
    const std::string kept = reading_.input.empty() ? recording_.output : reading_.input;
    UniqueFd scratch;
    std::optional<int> vmm;
    if (reading_.input.empty()) {
      const kvm::Vm vm = select_one_vm(operands);
      vmm = vm.pid;
      if (kept.empty()) scratch = create_scratch_file();
      reading_.input = recording_.output = kept.empty() ? path_of_fd(scratch.get()) : kept;
      watch(vm, context);
    }
    const VmSelector selector(vmm ? std::to_string(*vmm) : operands.empty() ? "all" : operands[0]);
    const analysis::Diagnosis diagnosis = diagnose(selector, vmm, context);
    (as_json_ ? output::print_diagnosis_as_json : output::print_diagnosis)(diagnosis, kept,
                                                                           context.out);
    return 0;
  }

 private:
  void check_usage(const Arguments& operands) const {
    const bool reads = !reading_.input.empty();
    if (operands.size() > 1 || (operands.empty() && !reads)) {
      fail_usage("name one VM, as `kvmprof guest list` shows them, or give -i FILE");
    }
    if (reads && (!recording_.output.empty() || recording_.duration ||
                  recording_.sampling.ring_size || !recording_.copies_guest_files)) {
      fail_usage("-i records nothing, so -o, -d, -m and --no-guest-files do not go with it");
    }
    if (!reads && !reading_.filter.times.text().empty()) {
      fail_usage("--time is for a part of a recording, so it needs -i FILE");
    }
    if (!ReadingOptions{.input = reads ? reading_.input : recording_.output}.can_be_read_again()) {
      fail_usage("the recording is read twice, so it must be a file and no pipe or device");
    }
    if (std::error_code none; std::filesystem::equivalent(recording_.output, "/dev/stdout", none)) {
      fail_usage("the answer goes to standard output, so -o must name another file");
    }
  }

  void watch(const kvm::Vm& vm, Context& context) {
    recording_.duration = recording_.duration.value_or(kUsualWatch);
    recording_.fill_cache = false;
    recording_.targets.vms = {VmSelector(std::to_string(vm.pid))};
    recording_.sampling.events = {std::string(kClockEvent)};
    recording_.sampling.guest_off_cpu = true;
    complete_exit_recording(recording_, context);
    record::record(recording_, context.diagnostics);
    die_of_stop_requests();
  }

  // Exits need no names, so a pass of their own reads them faster than it would with the stacks.
  analysis::Diagnosis diagnose(const VmSelector& selector, std::optional<int> vmm,
                               Context& context) {
    reading_.filter.vms = {selector};
    reading_.complete(context);
    ReadingOptions without_names = reading_;
    without_names.resolver.resolved = resolve::Resolved::None;
    std::optional<HostFindings> counted =
        vmm ? std::nullopt : diagnose_by_counters(without_names, selector, context);
    auto [diagnosis, vm] =
        counted ? std::move(*counted) : diagnose_by_exits(without_names, selector, vmm, context);
    diagnosis.times = reading_.filter.times.text();

    resolve::SampleResolver resolver = reading_.open(context.diagnostics);
    analysis::GuestCauses guest(vm, reading_.filter.times, resolver.store());
    resolver.run(guest);
    guest.add_to(diagnosis);
    return diagnosis;
  }

  record::RecordSettings recording_;
  ReadingOptions reading_;
  bool as_json_ = false;
};

}  // namespace

const CommandInfo kWhyCommand = {
    .name = "why",
    .operands = kVmValue,
    .summary = "Watch a VM for a few seconds, and say on one screen why it is slow",
    .examples =
        "sudo kvmprof why web1\n"
        "sudo kvmprof why web1 -d 20 -o why.data\n"
        "kvmprof why -i why.data --json\n"
        "kvmprof why -i downloaded.data web1 --time 50%-100%",
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<WhyCommand>,
};

}  // namespace kvmprof::cli
