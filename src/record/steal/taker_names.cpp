#include "steal/taker_names.h"

#include <unistd.h>

#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_helper_name.h"
#include "kvmprof/probe/protocol/probe_settings.h"

namespace kvmprof::record {
namespace {

using TakenBy = perfdata::CpuTaken::By;

// A process may become a VM, and its pid may pass to another.
constexpr std::chrono::seconds kTakersKeptFor{5};

int32_t process_of_thread(int32_t tid) {
  return static_cast<int32_t>(ProcessStatus(tid).number("Tgid").value_or(tid));
}

perfdata::CpuTaken describe_taker(int32_t pid, std::string_view name_if_gone) {
  if (const std::optional<kvm::Vm> vm = kvm::describe_vm(pid)) {
    return {.by = TakenBy::Vm, .pid = pid, .name = vm->name};
  }
  // The comm of a worker in /proc also has its present work.
  if (kvm::is_kernel_thread(pid)) {
    return {.by = TakenBy::KernelThread, .pid = pid, .name = std::string(name_if_gone)};
  }
  std::string name = read_line(fmt::format("/proc/{}/comm", pid));
  if (name.empty()) name = name_if_gone;
  const std::optional<uint32_t> parent = ProcessStatus(pid).number("PPid");
  const auto own = static_cast<uint32_t>(getpid());
  if (pid == getpid() || (name == probe::kProcessName && parent.value_or(own) == own)) {
    return {.by = TakenBy::Kvmprof};
  }
  return {.by = TakenBy::Process, .pid = pid, .name = std::move(name)};
}

}  // namespace

perfdata::CpuTaken TakerNames::of(const HostThread& thread) {
  if (thread.tid <= 0) return {.by = thread.tid == 0 ? TakenBy::Idle : TakenBy::Unknown};
  if (const auto now = std::chrono::steady_clock::now(); now > expiry_) {
    threads_.clear();
    processes_.clear();
    helpers_.reset();
    expiry_ = now + kTakersKeptFor;
  }
  const auto [found, is_new] = threads_.try_emplace(thread.tid);
  Known& known = found->second;
  const bool is_renamed = !is_new && known.thread.comm != thread.comm;
  if (is_renamed) processes_.erase(thread.tid);
  if (is_new || is_renamed) known = {thread, look_up(thread)};
  return known.taken;
}

perfdata::CpuTaken TakerNames::look_up(const HostThread& thread) {
  const int32_t pid = thread.pid > 0 ? thread.pid : process_of_thread(thread.tid);
  perfdata::CpuTaken taken = process(pid, thread.name());
  // /proc may already show the program that the process runs next.
  if (taken.by == TakenBy::Process && pid == thread.tid) taken.name = thread.name();
  if (taken.by != TakenBy::KernelThread || !parse_vm_helper_name(thread.name())) return taken;
  if (!helpers_) helpers_ = kvm::find_vm_helpers();
  for (const auto& [vmm, helpers] : *helpers_) {
    if (std::ranges::count(helpers, pid) > 0) return process(vmm, "");
  }
  return taken;
}

const perfdata::CpuTaken& TakerNames::process(int32_t pid, std::string_view name_if_gone) {
  const auto [found, is_new] = processes_.try_emplace(pid);
  if (is_new) found->second = describe_taker(pid, name_if_gone);
  return found->second;
}

}  // namespace kvmprof::record
