#include "kvmprof/guest/kernel/kernel_watch.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/guest_counters.h"

#include "modules/module_list.h"
#include "x86/linux/boot_evidence.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {
namespace {

using std::chrono::milliseconds;

// SYSTEM_POWER_OFF before Linux 5.16 and SYSTEM_HALT since. Restart and suspend come after it.
constexpr uint32_t kFirstStateOfLeaving = 4;
constexpr uint32_t kNoCpu = UINT32_MAX;
// More than a quarter of an hour's. What overwrites a dead kernel's jiffies is seldom that near.
constexpr uint32_t kMaxTicksBetweenPolls = 1 << 20;
constexpr milliseconds kMaxRunWithoutTick{50};  // five ticks of the slowest kernel
constexpr milliseconds kStallWorthTelling{500};
constexpr uint64_t kClueSize = 256;

// The variables in which a kernel shows that it lives, or that it is handing the machine over.
class KernelLiveness {
 public:
  // Of each variable the low half is enough. A variable that this kernel lacks keeps the value
  // given here.
  struct Reading {
    bool leaving() const {
      const bool starts_crash_kernel = panic_cpu != kNoCpu && crash_image != 0;
      return system_state >= kFirstStateOfLeaving || starts_crash_kernel;
    }
    // A kernel that starts over at the same addresses begins both anew.
    bool follows(const Reading& earlier) const {
      return static_cast<int32_t>(jiffies - earlier.jiffies) >= 0 &&
             system_state >= earlier.system_state;
    }
    bool ticked_since(const Reading& earlier) const {
      return jiffies != earlier.jiffies && jiffies - earlier.jiffies < kMaxTicksBetweenPolls;
    }

    uint32_t jiffies = 0;
    uint32_t system_state = 0;
    uint32_t panic_cpu = kNoCpu;
    uint32_t crash_image = 0;
  };

  explicit KernelLiveness(const LinuxKernel& kernel) : memory_(kernel.memory) {
    const auto add = [&](std::optional<GuestVirtual> address, uint32_t Reading::* member) {
      if (!address) return;
      if (const auto place = translate(*memory_, kernel.tables, *address)) {
        variables_.emplace_back(place->address, member);
      }
    };
    add(find_jiffies(kernel), &Reading::jiffies);
    has_jiffies_ = !variables_.empty();
    add(kernel.address_of("system_state"), &Reading::system_state);
    add(kernel.address_of("panic_cpu"), &Reading::panic_cpu);
    add(kernel.address_of("kexec_crash_image"), &Reading::crash_image);
  }

  bool has_jiffies() const { return has_jiffies_; }

  Reading read() const {
    Reading reading;
    std::vector<PhysicalMemory::Piece> pieces;
    pieces.reserve(variables_.size());
    for (const auto& [address, member] : variables_) {
      pieces.push_back({address, mutable_bytes_of(reading.*member)});
    }
    // The RAM is gone with its VMM.
    if (!memory_->read_all(pieces)) reading.system_state = kFirstStateOfLeaving;
    return reading;
  }

 private:
  std::shared_ptr<const PhysicalMemory> memory_;
  std::vector<std::pair<GuestPhysical, uint32_t Reading::*>> variables_;
  bool has_jiffies_ = false;
};

GuestModules without(const GuestModules& modules, const GuestModules& others) {
  const absl::flat_hash_set<GuestModules::value_type> known(others.begin(), others.end());
  GuestModules rest = modules;
  std::erase_if(rest, [&](const auto& module) { return known.contains(module); });
  return rest;
}

}  // namespace

bool kernel_runs(const LinuxKernel& kernel, std::span<const VcpuState> vcpus) {
  if (!fingerprint_of_boot(kernel)) return false;
  if (vcpus.empty()) return !KernelLiveness(kernel).read().leaving();
  return std::ranges::any_of(vcpus,
                             [&](const VcpuState& vcpu) { return vcpu_runs_kernel(vcpu, kernel); });
}

std::shared_ptr<const LinuxKernel> find_dumped_kernel(
    const std::shared_ptr<const PhysicalMemory>& dump, std::span<const VcpuState> vcpus,
    std::string_view path) {
  std::shared_ptr<const LinuxKernel> found;
  std::string refusal;
  const auto try_clue = [&](const KernelClue& clue) {
    try {
      const auto kernel = LinuxKernel::open(dump, clue);
      if (kernel_runs(*kernel, vcpus)) found = kernel;
      refusal = "it was no longer running";
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
    }
    return !found;
  };
  follow_trampolines(*dump, try_clue);
  if (!found) search_for_kernels(*dump, try_clue);
  if (found) return found;
  if (!refusal.empty()) fail("{} has traces of a Linux kernel, but {}", path, refusal);
  fail(
      "found no Linux kernel in {}: the guest had not booted yet, is encrypted, runs another OS, "
      "or has a kernel without kallsyms",
      path);
}

// One run of one kernel.
class KernelWatch::Boot {
 public:
  Boot(std::shared_ptr<const LinuxKernel> kernel, Diagnostics& diagnostics)
      : kernel_(std::move(kernel)),
        diagnostics_(diagnostics),
        fingerprint_(fingerprint_of_boot(*kernel_)),
        resets_show_(firmware_leaves_trace(*kernel_->memory)),
        liveness_(*kernel_),
        last_(liveness_.read()),
        list_(ModuleList::open(*kernel_, diagnostics)) {
    const GuestPhysical clue = kernel_->clue.address;
    if (fingerprint_) fingerprint_->remember(*kernel_->memory, {clue, clue + kClueSize});
  }

  const std::shared_ptr<const LinuxKernel>& kernel() const { return kernel_; }

  bool goes_on(const VcpuSigns& vcpus, const GuestModules& modules) {
    // In this order, the last reading of a kernel that has ended is one from after its end.
    const bool undisturbed = fingerprint_ && fingerprint_->holds(*kernel_->memory);
    const auto earlier = std::exchange(last_, liveness_.read());
    if (!undisturbed || !last_.follows(earlier) || last_.leaving()) return false;
    const bool ticked = last_.ticked_since(earlier);
    seen_alive_ |= ticked;
    const milliseconds stall = time_without_ticks(ticked, vcpus);
    // A reset since the kernel was seen alive would have shown, if the firmware leaves a trace.
    if (stall >= kMaxRunWithoutTick && !(seen_alive_ && resets_show_) &&
        !is_what_runs(vcpus, modules)) {
      diagnostics_.count(kJiffiesStoodStill);
      return false;
    }
    if (last_.panic_cpu != kNoCpu) {
      diagnostics_.count(kGuestPanicked);
    } else if (stall >= kStallWorthTelling) {
      diagnostics_.count(kGuestStuck);
    }
    return true;
  }

  bool ticked() {
    const auto earlier = std::exchange(last_, liveness_.read());
    return last_.ticked_since(earlier);
  }

  GuestModules modules() { return list_ ? list_->modules() : GuestModules{}; }

 private:
  // How long the vCPUs have run since jiffies last advanced.
  milliseconds time_without_ticks(bool ticked, const VcpuSigns& vcpus) {
    if (!liveness_.has_jiffies()) return {};
    const milliseconds guest_time = vcpus.guest_time();
    if (ticked || !guest_time_at_tick_) guest_time_at_tick_ = guest_time;
    return guest_time - *guest_time_at_tick_;
  }

  // After a reset the vCPUs run firmware, a boot loader or another kernel. Those of a kernel that
  // has panicked, spins with interrupts off or idles without exits stay within its code.
  bool is_what_runs(const VcpuSigns& vcpus, const GuestModules& modules) const {
    const milliseconds before = vcpus.guest_time();
    const std::vector<GuestVirtual> ips = vcpus.sample_ips();
    // Meanwhile the guest may have woken up, or have been paused.
    if (liveness_.read().ticked_since(last_)) return true;
    if (ips.empty()) return vcpus.guest_time() == before;
    return std::ranges::all_of(ips, [&](GuestVirtual ip) {
      return kernel_->text.contains(ip) || std::ranges::any_of(modules, [&](const auto& module) {
               return module->text.contains(ip) || module->init_text.contains(ip);
             });
    });
  }

  std::shared_ptr<const LinuxKernel> kernel_;
  Diagnostics& diagnostics_;
  std::optional<MemoryFingerprint> fingerprint_;
  bool resets_show_;
  KernelLiveness liveness_;
  KernelLiveness::Reading last_;
  bool seen_alive_ = false;
  std::optional<milliseconds> guest_time_at_tick_;
  std::unique_ptr<ModuleList> list_;
};

KernelWatch::KernelWatch(Diagnostics& diagnostics) : diagnostics_(diagnostics) {}
KernelWatch::~KernelWatch() = default;

// Until the next kernel has set up its trampoline, which can take seconds, only its stopped clock
// tells the remains from a kernel that was wrongly given up, or started again at the same place.
bool KernelWatch::accepts(const LinuxKernel& kernel) {
  const bool suspect = ended_ && ended_->kernel()->tables == kernel.tables &&
                       ended_->kernel()->text == kernel.text &&
                       ended_->kernel()->build_id == kernel.build_id;
  if ((suspect && !ended_->ticked()) || !kernel_runs(kernel)) return false;
  if (suspect) ended_ = nullptr;
  return true;
}

void KernelWatch::follow(std::shared_ptr<const LinuxKernel> kernel) {
  running_ = std::make_unique<Boot>(std::move(kernel), diagnostics_);
  ended_ = nullptr;
}

KernelChanges KernelWatch::poll(const VcpuSigns& vcpus) {
  if (!running_) return {};
  if (!running_->goes_on(vcpus, modules_)) {
    ended_ = std::move(running_);
    return {.kernel_ended = true, .gone = std::exchange(modules_, {}), .came = {}};
  }
  const GuestModules earlier = std::exchange(modules_, running_->modules());
  if (earlier == modules_) return {};
  return {.gone = without(earlier, modules_), .came = without(modules_, earlier)};
}

std::shared_ptr<const LinuxKernel> KernelWatch::kernel() const {
  return running_ ? running_->kernel() : nullptr;
}

}  // namespace kvmprof::guest
