#include "guest_describer.h"

#include <algorithm>

#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"

#include "host_describer.h"
#include "kernel_maps.h"

namespace kvmprof {
namespace {

constexpr std::chrono::seconds kLongestPause{5};

// A thread that is not to be seen running its vCPU just now keeps what an earlier look found.
void merge_vcpus(std::vector<VmDescription::Vcpu>& known, const std::vector<Vcpu>& seen) {
  for (const Vcpu& vcpu : seen) {
    if (vcpu.tid == 0) continue;
    std::erase_if(known, [&](const VmDescription::Vcpu& old) {
      return old.index == vcpu.index || old.tid == vcpu.tid;
    });
    known.push_back({.index = vcpu.index, .tid = vcpu.tid});
  }
}

}  // namespace

GuestDescriber::GuestDescriber(RecordSink& sink, std::vector<GuestKernel> kernels,
                               bool build_ids_in_maps)
    : sink_(sink), build_ids_in_maps_(build_ids_in_maps) {
  for (GuestKernel& kernel : kernels) kernels_.push_back({std::move(kernel), {}});
}

void GuestDescriber::describe_kernels() {
  for (GivenKernel& kernel : kernels_) {
    if (kernel.symbols.vm.empty()) {
      write_kernel(kernel, kDefaultGuest);
    } else if (const auto pid = parse_integer<int32_t>(kernel.symbols.vm); pid > 0) {
      write_kernel(kernel, *pid);
    }
  }
}

void GuestDescriber::describe(const Vm& vm) {
  VmDescription& description = vms_[vm.pid].written;
  description.pid = vm.pid;
  description.name = vm.name;
  description.uuid = vm.uuid;
  merge_vcpus(description.vcpus, vm.vcpus);
  sink_.write_extension(description);
  for (GivenKernel& kernel : kernels_) {
    const std::string& selector = kernel.symbols.vm;
    if (!selector.empty() && names_vm(selector, vm.pid, vm.name, vm.uuid)) {
      write_kernel(kernel, vm.pid);
    }
  }
}

void GuestDescriber::write_kernel(GivenKernel& kernel, int32_t machine) {
  if (std::ranges::count(kernel.machines, machine) > 0) return;
  kernel.machines.push_back(machine);
  const GuestSymbolText& symbols = kernel.symbols;
  sink_.write_extension(GuestSymbolFiles{.machine = machine,
                                         .origin = symbols.origin,
                                         .build_id = symbols.build_id,
                                         .kallsyms = symbols.kallsyms,
                                         .modules = symbols.modules});

  // perf's records have room for one kernel a machine.
  if (std::ranges::count(build_ids_, machine, &BuildIdEntry::machine) > 0) return;
  const KernelMaps maps(sink_, machine, build_ids_in_maps_);
  for (const KernelModule& module : kernel.facts.modules) {
    BuildIdEntry entry = maps.write_module(module);
    if (!entry.build_id.empty()) build_ids_.push_back(std::move(entry));
  }
  // Listed even without a build id, since that is how perf comes to know a guest by its pid.
  build_ids_.push_back(maps.write_kernel(kernel.facts));
}

void GuestDescriber::observe(const Sideband& sideband) {
  // A pid that is used again may be another VM.
  const auto* task = std::get_if<TaskRecord>(&sideband.what);
  if (task && !task->exit && task->pid == task->tid) vms_.erase(task->pid);
}

void GuestDescriber::observe_guest_sample(const Sample& sample) {
  KnownVm& known = vms_[sample.pid];
  if (std::ranges::count(known.written.vcpus, sample.tid, &VmDescription::Vcpu::tid) > 0) return;
  const Clock::time_point now = Clock::now();
  if (now < known.next_look) return;
  known.next_look = now + known.pause;
  known.pause = std::min<Clock::duration>(known.pause * 2, kLongestPause);

  std::optional<Vm> vm = describe_vm(sample.pid);
  if (!vm) return;
  // The sample itself shows which thread runs a VM's only vCPU.
  if (vm->vcpus.size() == 1) vm->vcpus.front().tid = sample.tid;
  describe(*vm);
}

void GuestDescriber::save_files(const BuildIdCache& cache, Notes& notes) const {
  for (const GivenKernel& kernel : kernels_) {
    const GuestSymbolText& symbols = kernel.symbols;
    if (symbols.build_id.empty() || symbols.kallsyms.empty()) continue;
    // A guest may run the host's own build, whose copy must stay.
    if (cache.open(symbols.build_id, CachedFile::Kallsyms)) continue;
    if (!cache.store(symbols.build_id, CachedFile::Kallsyms, "[guest.kernel.kallsyms]",
                     as_bytes(symbols.kallsyms))) {
      note_cache_failure(notes);
    }
  }
}

void GuestDescriber::note_unused_kernels(Notes& notes) const {
  for (const GivenKernel& kernel : kernels_) {
    if (!kernel.machines.empty()) continue;
    notes.add("{} was not used: no recorded VM is called {}; see `kvmprof guest list`",
              kernel.symbols.origin, kernel.symbols.vm);
  }
}

}  // namespace kvmprof
