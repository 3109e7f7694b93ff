#include "guests/guest_synthesizer.h"

#include "kvmprof/base/vm_helper_name.h"
#include "kvmprof/kvm/discover/vm_disks.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/record/record_counters.h"

#include "host/kernel_map_synthesizer.h"

namespace kvmprof::record {
namespace {

constexpr std::chrono::seconds kLongestPause{5};

// A thread that is not to be seen running its vCPU just now keeps what an earlier poll found.
void merge_vcpus(std::vector<perfdata::VmDescription::Vcpu>& known,
                 const std::vector<kvm::Vcpu>& seen) {
  for (const kvm::Vcpu& vcpu : seen) {
    if (vcpu.tid == 0) continue;
    std::erase_if(known, [&](const perfdata::VmDescription::Vcpu& old) {
      return old.index == vcpu.index || old.tid == vcpu.tid;
    });
    known.push_back({.index = vcpu.index, .tid = vcpu.tid});
  }
}

std::vector<perfdata::VmDescription::Helper> list_helpers(const kvm::VmHelpers& all, int32_t vmm) {
  std::vector<perfdata::VmDescription::Helper> helpers;
  if (const auto found = all.find(vmm); found != all.end()) {
    for (const int pid : found->second) helpers.push_back({pid});
  }
  return helpers;
}

// A guest may run the host's own build, whose copy must stay.
bool lacks_kallsyms(const BuildIdCacheWriter& cache, const BuildId& build_id) {
  return !build_id.empty() && !cache.has(build_id, symbols::CachedFile::Kallsyms);
}

void save_kallsyms(BuildIdCacheWriter& cache, const BuildId& build_id, std::string_view kallsyms) {
  if (kallsyms.empty()) return;
  cache.store(build_id, symbols::CachedFile::Kallsyms, perfdata::kGuestKernelName,
              as_bytes(kallsyms));
}

}  // namespace

GuestSynthesizer::GuestSynthesizer(RecordSink& sink, std::vector<ksyms::GuestKernel> kernels,
                                   bool build_ids_in_maps)
    : sink_(sink), build_ids_in_maps_(build_ids_in_maps) {
  for (ksyms::GuestKernel& kernel : kernels) kernels_.push_back({std::move(kernel)});
}

void GuestSynthesizer::synthesize_kernels() {
  for (GivenKernel& kernel : kernels_) {
    if (kernel.symbols.vm.empty()) {
      write_kernel(kernel, perfdata::kDefaultGuest);
    } else if (const auto pid = parse_integer<int32_t>(kernel.symbols.vm); pid > 0) {
      write_kernel(kernel, *pid);
    }
  }
}

GuestSynthesizer::KnownVm& GuestSynthesizer::known_vm(int32_t machine) {
  const auto [entry, is_new] = vms_.try_emplace(machine);
  if (is_new && saw_start_of(machine)) entry->second.since = start_times_[machine];
  return entry->second;
}

void GuestSynthesizer::synthesize(const kvm::Vm& vm) {
  KnownVm& known = known_vm(vm.pid);
  perfdata::VmDescription& description = known.written;
  description.pid = vm.pid;
  description.name = vm.name;
  description.uuid = vm.uuid;
  merge_vcpus(description.vcpus, vm.vcpus);
  description.helpers = list_helpers(helpers_, vm.pid);
  if (description.disks.empty()) {
    for (const auto& [path, format] : kvm::open_disks_of(vm.pid))
      description.disks.push_back({path, format});
  }
  for (const auto& vcpu : description.vcpus) vmm_of_vcpu_[vcpu.tid] = vm.pid;
  sink_.write_extension(description, sink_.date_after(known.since));
  for (GivenKernel& kernel : kernels_) {
    const std::string& selector = kernel.symbols.vm;
    if (!selector.empty() && names_vm(selector, vm.pid, vm.name, vm.uuid)) {
      write_kernel(kernel, vm.pid);
    }
  }
}

void GuestSynthesizer::find_helpers() {
  helpers_ = kvm::find_vm_helpers();
  for (const auto& [pid, known] : vms_) {
    if (known.written.pid == 0 || known.written.helpers == list_helpers(helpers_, pid)) continue;
    if (const std::optional<kvm::Vm> vm = kvm::describe_vm(pid)) synthesize(*vm);
  }
}

void GuestSynthesizer::on_moment(Moment moment) {
  if (moment != Moment::Flush) return;
  const bool has_new_helper =
      std::ranges::any_of(named_kernel_threads_, [](int pid) { return kvm::is_vm_helper(pid); });
  named_kernel_threads_ = std::exchange(new_kernel_threads_, {});
  if (std::exchange(lost_a_helper_, false) || has_new_helper) find_helpers();
}

void GuestSynthesizer::write_kernel(GivenKernel& kernel, int32_t machine) {
  KnownVm& known = known_vm(machine);
  if (!known.given.insert(&kernel).second) return;
  kernel.used = true;
  const uint64_t time = sink_.date_after(known.since);
  const ksyms::GuestSymbolText& symbols = kernel.symbols;
  sink_.write_extension(perfdata::GuestSymbolFiles{.machine = machine,
                                                   .origin = symbols.origin,
                                                   .build_id = symbols.build_id,
                                                   .kallsyms = symbols.kallsyms,
                                                   .modules = symbols.modules},
                        time);

  if (!known.build_ids.empty()) return;
  const KernelMaps maps(sink_, machine, build_ids_in_maps_, time);
  for (const ksyms::KernelModule& module : kernel.facts.modules) {
    perfdata::BuildIdEntry entry = maps.write_module(module);
    if (!entry.build_id.empty()) known.build_ids.push_back(std::move(entry));
  }
  // Listed even without a build id, since that is how perf comes to know a guest by its pid.
  known.build_ids.push_back(maps.write_kernel(kernel.facts));
}

void GuestSynthesizer::synthesize_code(const perfdata::GuestCode& code, uint64_t time) {
  sink_.write_extension(code, time);

  // The rest is for perf, whose records also have room for only one address a module.
  const KernelMaps maps(sink_, code.machine, build_ids_in_maps_, time);
  const AddressRange range{code.start, code.end};
  KnownVm& known = known_vm(code.machine);
  std::optional<FoundKernel>& found = known.found;
  const FoundKernel::Part part{symbol_tables_.text_of(code), code.start};
  if (code.module.empty()) {
    if (found) found->runs = false;
    if (!known.build_ids.empty()) return;
    found = {.build_id = code.build_id, .parts = {{"", part}}};
    const bool has_text = part.table && ksyms::find_kallsyms_address(*part.table, "_text") ==
                                            perfdata::GuestSymbolTable::kStart;
    known.build_ids.push_back(maps.write_kernel({.build_id = code.build_id,
                                                 .text = range,
                                                 .reference_symbol = has_text ? "_text" : "_stext",
                                                 .reference_address = code.start}));
  } else if (found && found->runs && found->parts.emplace(code.module, part).second) {
    perfdata::BuildIdEntry entry =
        maps.write_module({.name = code.module, .range = range, .build_id = code.build_id});
    if (!entry.build_id.empty()) known.build_ids.push_back(std::move(entry));
  }
}

void GuestSynthesizer::on_process(const ProcessChange& change) {
  if (change.kind == ProcessChange::Kind::MainThreadExit) {
    start_times_.erase(change.pid);
    for (auto& [vmm, pids] : helpers_) lost_a_helper_ |= std::erase(pids, change.pid) > 0;
  }
  if (change.kind != ProcessChange::Kind::Start) return;
  if (change.parent == kKthreaddPid) new_kernel_threads_.push_back(change.pid);
  start_times_[change.pid] = change.time;
  forget(change.pid);
}

void GuestSynthesizer::forget(int32_t machine) {
  if (machine == perfdata::kDefaultGuest || vms_.erase(machine) == 0) return;
  absl::erase_if(vmm_of_vcpu_, [&](const auto& entry) { return entry.second == machine; });
}

void GuestSynthesizer::forget_unused(RotationPreamble& preamble) {
  std::vector<int32_t> ended;
  for (const auto& [pid, known] : vms_) {
    const bool has_ended = preamble.has_passed(known.since) && !preamble.has_process(pid);
    if (has_ended && pid != perfdata::kDefaultGuest) ended.push_back(pid);
  }
  for (const int32_t pid : ended) {
    forget(pid);
    preamble.forget_guest(pid);
  }
}

bool GuestSynthesizer::on_sample(size_t event, const perfdata::Sample& sample) {
  if (perfdata::is_guest(sample.mode) && event != ignored_event_) observe_vcpu(sample);
  return true;
}

void GuestSynthesizer::observe_vcpu(const perfdata::Sample& sample) {
  KnownVm& known = known_vm(sample.pid);
  if (sample.time < known.since) return;  // the sample is of an earlier process with this pid
  if (std::ranges::count(known.written.vcpus, sample.tid, &perfdata::VmDescription::Vcpu::tid) > 0)
    return;
  vmm_of_vcpu_[sample.tid] = sample.pid;
  const Clock::time_point now = Clock::now();
  if (now < known.next_poll) return;
  known.next_poll = now + known.pause;
  known.pause = std::min<Clock::duration>(known.pause * 2, kLongestPause);

  std::optional<kvm::Vm> vm = kvm::describe_vm(sample.pid);
  if (!vm) return;
  // The sample itself shows which thread runs a VM's only vCPU.
  if (vm->vcpus.size() == 1) vm->vcpus.front().tid = sample.tid;
  synthesize(*vm);
}

std::vector<const perfdata::VmDescription*> GuestSynthesizer::described_vms() const {
  std::vector<const perfdata::VmDescription*> described;
  for (const auto& [pid, known] : vms_) {
    if (known.written.pid != 0) described.push_back(&known.written);
  }
  return described;
}

std::vector<perfdata::Heartbeat::Vcpu> GuestSynthesizer::halted_vcpus() const {
  std::vector<perfdata::Heartbeat::Vcpu> halted;
  for (const auto& [pid, known] : vms_) {
    for (const kvm::Vcpu& vcpu : kvm::describe_vm(pid).value_or(kvm::Vm()).vcpus) {
      // Only a thread that sleeps shows its system call.
      if (vcpu.evidence == kvm::ThreadEvidence::KvmRun)
        halted.push_back({pid, vcpu.index, vcpu.tid});
    }
  }
  return halted;
}

std::vector<perfdata::BuildIdEntry> GuestSynthesizer::build_ids() const {
  std::vector<perfdata::BuildIdEntry> entries;
  for (const auto& [machine, known] : vms_)
    std::ranges::copy(known.build_ids, std::back_inserter(entries));
  return entries;
}

void GuestSynthesizer::save_files(BuildIdCacheWriter& cache) const {
  for (const GivenKernel& kernel : kernels_) {
    const ksyms::GuestSymbolText& given = kernel.symbols;
    if (lacks_kallsyms(cache, given.build_id)) save_kallsyms(cache, given.build_id, given.kallsyms);
  }
  for (const auto& [machine, known] : vms_) {
    if (!known.found || !lacks_kallsyms(cache, known.found->build_id)) continue;
    std::string kallsyms;
    for (const auto& [module, part] : known.found->parts) {
      const uint64_t shift = part.start - perfdata::GuestSymbolTable::kStart;
      if (part.table) kallsyms += ksyms::move_kallsyms(*part.table, shift, module);
    }
    save_kallsyms(cache, known.found->build_id, kallsyms);
  }
}

void GuestSynthesizer::note_unused_kernels(Diagnostics& diagnostics) const {
  for (const GivenKernel& kernel : kernels_) {
    if (kernel.used) continue;
    diagnostics.count(kGivenKernelUnused, kernel.symbols.origin, kernel.symbols.vm);
  }
}

}  // namespace kvmprof::record
