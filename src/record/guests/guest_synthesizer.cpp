#include "guests/guest_synthesizer.h"

#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"

#include "host/kernel_map_synthesizer.h"

namespace kvmprof::record {
namespace {

constexpr std::chrono::seconds kLongestPause{5};

// A thread that is not to be seen running its vCPU just now keeps what an earlier look found.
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

void save_kallsyms(const ksyms::GuestSymbolText& symbols, BuildIdCacheWriter& cache) {
  if (symbols.build_id.empty() || symbols.kallsyms.empty()) return;
  // A guest may run the host's own build, whose copy must stay.
  if (cache.has(symbols.build_id, symbols::CachedFile::Kallsyms)) return;
  cache.store(symbols.build_id, symbols::CachedFile::Kallsyms, "[guest.kernel.kallsyms]",
              as_bytes(symbols.kallsyms));
}

}  // namespace

GuestSynthesizer::GuestSynthesizer(RecordSink& sink, std::vector<ksyms::GuestKernel> kernels,
                                   bool build_ids_in_maps)
    : sink_(sink), build_ids_in_maps_(build_ids_in_maps) {
  for (ksyms::GuestKernel& kernel : kernels) kernels_.push_back({std::move(kernel), {}});
}

void GuestSynthesizer::describe_kernels() {
  for (GivenKernel& kernel : kernels_) {
    if (kernel.symbols.vm.empty()) {
      write_kernel(kernel, perfdata::kDefaultGuest);
    } else if (const auto pid = parse_integer<int32_t>(kernel.symbols.vm); pid > 0) {
      write_kernel(kernel, *pid);
    }
  }
}

void GuestSynthesizer::describe(const kvm::Vm& vm) {
  perfdata::VmDescription& description = vms_[vm.pid].written;
  description.pid = vm.pid;
  description.name = vm.name;
  description.uuid = vm.uuid;
  merge_vcpus(description.vcpus, vm.vcpus);
  for (const perfdata::VmDescription::Vcpu& vcpu : description.vcpus)
    vcpu_threads_.insert(vcpu.tid);
  sink_.write_extension(description);
  for (GivenKernel& kernel : kernels_) {
    const std::string& selector = kernel.symbols.vm;
    if (!selector.empty() && names_vm(selector, vm.pid, vm.name, vm.uuid)) {
      write_kernel(kernel, vm.pid);
    }
  }
}

void GuestSynthesizer::write_kernel(GivenKernel& kernel, int32_t machine) {
  if (std::ranges::count(kernel.machines, machine) > 0) return;
  kernel.machines.push_back(machine);
  const ksyms::GuestSymbolText& symbols = kernel.symbols;
  sink_.write_extension(perfdata::GuestSymbolFiles{.machine = machine,
                                                   .origin = symbols.origin,
                                                   .build_id = symbols.build_id,
                                                   .kallsyms = symbols.kallsyms,
                                                   .modules = symbols.modules});

  // perf's records have room for one kernel a machine.
  if (std::ranges::count(build_ids_, machine, &perfdata::BuildIdEntry::machine) > 0) return;
  const KernelMaps maps(sink_, machine, build_ids_in_maps_);
  for (const ksyms::KernelModule& module : kernel.facts.modules) {
    perfdata::BuildIdEntry entry = maps.write_module(module);
    if (!entry.build_id.empty()) build_ids_.push_back(std::move(entry));
  }
  // Listed even without a build id, since that is how perf comes to know a guest by its pid.
  build_ids_.push_back(maps.write_kernel(kernel.facts));
}

void GuestSynthesizer::describe_code(const perfdata::GuestCode& code, uint64_t time) {
  sink_.write_extension(code, time);
  write_for_perf(code, time);
}

// perf's records have room for one kernel a machine, and for one place a module.
void GuestSynthesizer::write_for_perf(const perfdata::GuestCode& code, uint64_t time) {
  const KernelMaps maps(sink_, code.machine, build_ids_in_maps_, time);
  const AddressRange range{code.start, code.end};
  const auto found = found_kernels_.find(code.machine);
  if (code.module.empty()) {
    if (found != found_kernels_.end()) found->second.runs = false;
    if (std::ranges::count(build_ids_, code.machine, &perfdata::BuildIdEntry::machine) > 0) return;
    found_kernels_[code.machine].symbols = {.build_id = code.build_id, .kallsyms = code.kallsyms};
    const bool has_text = ksyms::find_kallsyms_address(code.kallsyms, "_text") == code.start;
    build_ids_.push_back(maps.write_kernel({.build_id = code.build_id,
                                            .text = range,
                                            .reference_symbol = has_text ? "_text" : "_stext",
                                            .reference_address = code.start}));
  } else if (found != found_kernels_.end() && found->second.runs &&
             found->second.modules.insert(code.module).second) {
    for (const std::string_view line : split(code.kallsyms, '\n')) {
      found->second.symbols.kallsyms += fmt::format("{}\t[{}]\n", line, code.module);
    }
    perfdata::BuildIdEntry entry =
        maps.write_module({.name = code.module, .range = range, .build_id = code.build_id});
    if (!entry.build_id.empty()) build_ids_.push_back(std::move(entry));
  }
}

void GuestSynthesizer::observe(const perfdata::Sideband& sideband) {
  // A pid that is used again may be another VM.
  const auto* task = std::get_if<perfdata::TaskRecord>(&sideband.what);
  if (task && !task->exit && task->pid == task->tid) vms_.erase(task->pid);
}

void GuestSynthesizer::observe_guest_sample(const perfdata::Sample& sample) {
  KnownVm& known = vms_[sample.pid];
  if (std::ranges::count(known.written.vcpus, sample.tid, &perfdata::VmDescription::Vcpu::tid) > 0)
    return;
  vcpu_threads_.insert(sample.tid);
  const Clock::time_point now = Clock::now();
  if (now < known.next_look) return;
  known.next_look = now + known.pause;
  known.pause = std::min<Clock::duration>(known.pause * 2, kLongestPause);

  std::optional<kvm::Vm> vm = kvm::describe_vm(sample.pid);
  if (!vm) return;
  // The sample itself shows which thread runs a VM's only vCPU.
  if (vm->vcpus.size() == 1) vm->vcpus.front().tid = sample.tid;
  describe(*vm);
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

void GuestSynthesizer::save_files(BuildIdCacheWriter& cache) const {
  for (const GivenKernel& kernel : kernels_) save_kallsyms(kernel.symbols, cache);
  for (const auto& [machine, kernel] : found_kernels_) save_kallsyms(kernel.symbols, cache);
}

void GuestSynthesizer::note_unused_kernels(Diagnostics& diagnostics) const {
  for (const GivenKernel& kernel : kernels_) {
    if (!kernel.machines.empty()) continue;
    diagnostics.add("{} was not used: no recorded VM is called {}; see `kvmprof guest list`",
                    kernel.symbols.origin, kernel.symbols.vm);
  }
}

}  // namespace kvmprof::record
