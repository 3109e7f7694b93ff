#include "kvmprof/kvm/ram/live_guest.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/x86/linux/trampoline.h"
#include "kvmprof/guest/x86/mmu/kernel_ram.h"
#include "kvmprof/kvm/kvm_counters.h"

#include "ram/followed_ram.h"
#include "ram/layout/ram_blocks.h"
#include "ram/layout/ram_inference.h"

namespace kvmprof::kvm {
namespace {

using guest::LinuxKernel;

// A guest can forge clues, each of which is tried in many layouts.
constexpr std::chrono::seconds kMaxTimeForClues{20};
// After a fruitless search, the next waits for this many times the CPU time that it took.
constexpr int kRestFactor = 4;
constexpr std::chrono::seconds kInferenceInterval{1};
// The direct map is read in steps of 2 MiB, and so takes in the edges of holes.
constexpr uint64_t kMissingRamWorthTelling = 32 * kMiB;
constexpr GuestPhysical kHighestRam{uint64_t{16} << 40};

std::chrono::nanoseconds thread_cpu_time() {
  return std::chrono::nanoseconds(clock_time(CLOCK_THREAD_CPUTIME_ID));
}

// One attempt to open the kernel that runs now.
class KernelOpener {
 public:
  KernelOpener(const VmmProcess& vmm, bool infers, guest::KernelWatch* watch)
      : vmm_(vmm), infers_(infers), watch_(watch) {}

  bool has_found() const { return ram_ != nullptr; }
  bool saw_stopped_kernel() const { return saw_stopped_kernel_; }

  void try_clues(const auto& find_clues, const RamLayout& layout) {
    const auto goes_on = [this] { return !has_found() && thread_cpu_time() < deadline_; };
    if (!goes_on()) return;
    const auto memory = vmm_.memory(layout);
    find_clues(*memory, [&](const guest::KernelClue& clue) {
      try {
        take_if_running(*LinuxKernel::open(memory, clue), layout);
      } catch (const Error& error) {
        if (refusal_.empty()) refusal_ = error.what();
      }
      return goes_on();
    });
  }

  // Throws Error when none was found.
  std::pair<std::shared_ptr<LinuxKernel>, std::shared_ptr<FollowedRam>> result() const {
    if (has_found()) return {kernel_, ram_};
    if (saw_stopped_kernel_) {
      fail(
          "the Linux kernel in the guest's memory no longer runs; if the guest is rebooting, try "
          "again when it is up");
    }
    fail("a Linux kernel has booted in the guest, but {}",
         refusal_.empty() ? "its symbols were not found (CONFIG_KALLSYMS)" : refusal_);
  }

 private:
  void take_if_running(LinuxKernel kernel, const RamLayout& opened) {
    std::optional<RamLayout> layout = infers_ ? infer_layout(kernel, vmm_, opened) : opened;
    if (!layout) fail("its map of RAM fits no known layout of the VMM's memory");
    auto ram = std::make_shared<FollowedRam>(vmm_, std::move(*layout));
    kernel.memory = ram;
    if (watch_ != nullptr ? !watch_->accepts(kernel) : !guest::kernel_runs(kernel)) {
      saw_stopped_kernel_ = true;
      return;
    }
    kernel_ = std::make_shared<LinuxKernel>(std::move(kernel));
    ram_ = std::move(ram);
  }

  const VmmProcess& vmm_;
  bool infers_;
  guest::KernelWatch* watch_;
  std::chrono::nanoseconds deadline_ = thread_cpu_time() + kMaxTimeForClues;
  std::shared_ptr<LinuxKernel> kernel_;
  std::shared_ptr<FollowedRam> ram_;
  std::string refusal_;
  bool saw_stopped_kernel_ = false;
};

}  // namespace

void LiveGuest::update_memslots() {
  std::optional<KvmMemslots> now = source_();
  // The VM goes before its VMM does.
  if (!now || now == memslots_) return;
  if (now->is_confidential) throw VmmUnreadable(kEncryptedGuest);
  memslots_ = std::move(now);
  ram_is_stale_ = true;
  scanned_in_vain_.reset();
}

void LiveGuest::search(guest::KernelWatch* watch) {
  const VmmProcess vmm(pid_);
  KernelOpener opener(vmm, !memslots_, watch);
  std::optional<RamLayout> booted;
  for (const RamLayout& layout :
       memslots_ ? std::vector{RamLayout{memslots_->writable}} : layouts_for_linux(vmm)) {
    if (opener.has_found() || guest::find_booted_images(*vmm.memory(layout)).empty()) continue;
    if (!booted) booted = layout;
    opener.try_clues(guest::follow_trampolines, layout);
  }
  if (!booted) {
    fail(
        "found no Linux kernel in the guest's memory: the guest has not booted yet, runs another "
        "OS, "
        "or was restored from a snapshot and has not loaded its first megabyte");
  }
  // Tables of an unknown shape may still be found through VMCOREINFO.
  const size_t boot = guest::hash_of_trampolines(*vmm.memory(*booted));
  if (!opener.has_found() && !opener.saw_stopped_kernel() && scanned_in_vain_ != boot) {
    opener.try_clues(guest::search_for_kernels, *booted);
    if (!opener.has_found() && !opener.saw_stopped_kernel()) scanned_in_vain_ = boot;
  }
  const auto [kernel, ram] = opener.result();
  kernel->symbols.deduplicate(deduplicator_);
  kernel->deduplicate = deduplicator_;
  kernel_ = kernel;
  ram_ = ram;
  ram_is_stale_ = false;
}

std::shared_ptr<const LinuxKernel> LiveGuest::find_kernel(guest::KernelWatch* watch) {
  if (std::chrono::steady_clock::now() < rest_until_) throw Error(last_failure_);
  const auto start = thread_cpu_time();
  try {
    update_memslots();
    search(watch);
  } catch (const Error& error) {
    last_failure_ = error.what();
    rest_until_ = std::chrono::steady_clock::now() + kRestFactor * (thread_cpu_time() - start);
    throw;
  }
  note_missing_ram();
  return kernel_;
}

std::shared_ptr<const guest::PhysicalMemory> LiveGuest::find_ram(const guest::VcpuState& vcpu) {
  update_memslots();
  const VmmProcess vmm(pid_);
  ram_ = std::make_shared<FollowedRam>(
      vmm, memslots_ ? RamLayout{memslots_->writable} : infer_ram(vmm, vcpu));
  kernel_ = nullptr;
  return ram_;
}

void LiveGuest::follow_ram() {
  update_memslots();
  if (!ram_) return;
  const auto now = std::chrono::steady_clock::now();
  const bool infers = !memslots_ && kernel_ && now >= next_inference_ && ram_->take_miss();
  if (!infers && !ram_is_stale_ && (ram_->knows_of_ksm() || !ksm_runs())) return;

  const VmmProcess vmm(pid_);
  RamLayout layout = memslots_ ? RamLayout{memslots_->writable} : ram_->layout();
  if (infers) {
    next_inference_ = now + kInferenceInterval;
    LinuxKernel paging{
        .clue = kernel_->clue, .tables = kernel_->tables, .word_size = kernel_->word_size};
    // Without its symbols, a layout wins only by showing more RAM than the present one.
    const std::optional<RamLayout> best = kernel_->word_size == 8 && vmm.stated_ram().may_grow
                                              ? infer_layout(paging, vmm, layout)
                                              : std::nullopt;
    if (best && best->size() > layout.size()) layout = *best;
  }
  if (std::exchange(ram_is_stale_, false) || layout != ram_->layout() ||
      vmm.knows_of_ksm() != ram_->knows_of_ksm()) {
    ram_->lay_out(vmm, std::move(layout));
  }
  if (infers) note_missing_ram();
}

// KVM's memslots lack nothing that the guest can use.
void LiveGuest::note_missing_ram() const {
  if (memslots_) return;
  const auto seen = guest::ram_seen_by(*kernel_, kHighestRam);
  uint64_t total = 0;
  for (const auto& range : seen) total += range.size();
  const uint64_t missing = total - ram_->layout().within(seen).size();
  if (missing >= kMissingRamWorthTelling) diagnostics_.count(kGuestRamMissing, missing, total);
}

}  // namespace kvmprof::kvm
