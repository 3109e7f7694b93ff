#include "kvmprof/kvm/ram/live_guest.h"

#include <algorithm>
#include <ctime>

#include "kvmprof/base/os/clock_time.h"
#include "kvmprof/guest/x86/mmu/kernel_ram.h"

#include "ram/ram_blocks.h"
#include "ram/vmm_memory.h"
#include "x86/vmm_ram_layouts.h"

namespace kvmprof::kvm {
namespace {

using Kernel = std::shared_ptr<const guest::LinuxKernel>;

constexpr uint64_t kSmallestLinuxGuest = 16 * kMiB;
// A guest can forge clues, each of which is tried in many layouts.
constexpr std::chrono::seconds kMaxTimeForClues{20};
// After a fruitless search, the next waits for this many times the CPU time that it took.
constexpr int kRestFactor = 4;

std::chrono::nanoseconds thread_cpu_time() {
  return std::chrono::nanoseconds(clock_time(CLOCK_THREAD_CPUTIME_ID));
}

RamLayout all_ram_of(const std::vector<RamLayout>& layouts) {
  std::vector<Range<VmmAddress>> ranges;
  for (const RamLayout& layout : layouts) {
    for (const RamLayout::Memslot& memslot : layout.memslots) ranges.push_back(memslot.in_vmm());
  }
  return RamLayout::identity(std::move(ranges));
}

// One search through every layout that the VMM's mappings allow.
class LayoutSearch {
 public:
  LayoutSearch(int pid, guest::KernelWatch* watch)
      : vmm_(pid),
        layouts_(candidate_layouts(vmm_.maps(), vmm_.stated_ram(), kSmallestLinuxGuest)),
        watch_(watch) {}

  Kernel run() {
    if (layouts_.empty()) fail("the VMM has no mapping that could be the RAM of a Linux guest");
    Kernel found;
    guest::search_for_kernels(
        *vmm_.memory(all_ram_of(layouts_)), [&](const guest::KernelClue& clue) {
          const auto start = thread_cpu_time();
          found = follow_clue(clue.kind, VmmAddress(clue.address.value), start + time_left_);
          time_left_ -= thread_cpu_time() - start;
          return !found && time_left_.count() > 0;
        });
    if (found) return found;
    if (saw_stopped_kernel_) {
      fail(
          "the Linux kernel in the guest's memory no longer runs; if the guest is rebooting, try "
          "again when it is up");
    }
    if (!refusal_.empty()) {
      fail(
          "found traces of a Linux kernel in the guest's memory, but {}; if the guest is booting, "
          "try again when it is up",
          refusal_);
    }
    fail(
        "found no Linux kernel in the guest's memory: the guest has not booted yet, is encrypted, "
        "runs another OS, or has a kernel without kallsyms");
  }

 private:
  Kernel follow_clue(guest::KernelClue::Kind kind, VmmAddress place,
                     std::chrono::nanoseconds deadline) {
    for (const RamLayout& layout : layouts_) {
      const std::optional<GuestPhysical> address = layout.to_guest(place);
      if (!address || thread_cpu_time() > deadline) continue;
      if (const Kernel kernel = open(layout, {kind, *address})) {
        return if_running(in_best_layout(*kernel, layout));
      }
    }
    return nullptr;
  }

  Kernel open(const RamLayout& layout, const guest::KernelClue& clue) {
    try {
      return guest::LinuxKernel::open(vmm_.memory(layout), clue);
    } catch (const Error& error) {
      if (refusal_.empty()) refusal_ = error.what();
      return nullptr;
    }
  }

  // Each layout that has the image and its page tables in the right place opens the kernel. The
  // true layout shows the most of the RAM that the kernel uses.
  Kernel in_best_layout(guest::LinuxKernel kernel, const RamLayout& opened) {
    const std::optional<VmmAddress> root = opened.to_vmm(kernel.tables.root);
    const std::optional<VmmAddress> clue = opened.to_vmm(kernel.clue.address);
    std::pair<uint64_t, size_t> best_score;
    RamLayout best;
    for (const RamLayout& layout : layouts_) {
      if (layout.to_vmm(kernel.tables.root) != root || !clue || !layout.to_guest(*clue)) continue;
      kernel.memory = vmm_.memory(layout);
      RamLayout confirmed = part_used_by(kernel, layout);
      const bool has_nodes = vmm_.stated_ram().blocks.size() > 1;
      const std::pair score(confirmed.size(), has_nodes ? guest::count_nodes_in_place(kernel) : 0);
      if (score <= best_score) continue;
      best_score = score;
      best = std::move(confirmed);
    }
    const std::optional<GuestPhysical> clue_address = clue ? best.to_guest(*clue) : std::nullopt;
    if (!clue_address || !best.to_vmm(kernel.tables.root)) {
      refusal_ = "its map of RAM fits no known layout of the VMM's memory";
      return nullptr;
    }
    kernel.memory = vmm_.memory(best);
    kernel.clue.address = *clue_address;
    return std::make_shared<guest::LinuxKernel>(std::move(kernel));
  }

  RamLayout part_used_by(const guest::LinuxKernel& kernel, const RamLayout& layout) const {
    const auto seen =
        guest::ram_seen_by(kernel, std::max(kAboveHole, layout.memslots.back().guest.end));
    // An i386 kernel without data symbols does not say, and keeps itself in low memory.
    if (seen.empty() && kernel.word_size == 4)
      return part_below_any_hole(layout, vmm_.stated_ram());
    return confirmed_part(layout, seen);
  }

  Kernel if_running(Kernel kernel) {
    if (!kernel || (watch_ != nullptr ? watch_->accepts(*kernel) : guest::kernel_runs(*kernel)))
      return kernel;
    saw_stopped_kernel_ = true;
    return nullptr;
  }

  VmmProcess vmm_;
  std::vector<RamLayout> layouts_;
  guest::KernelWatch* watch_;
  std::chrono::nanoseconds time_left_ = kMaxTimeForClues;
  std::string refusal_;
  bool saw_stopped_kernel_ = false;
};

}  // namespace

std::shared_ptr<const guest::LinuxKernel> LiveGuest::find_kernel(guest::KernelWatch* watch) {
  if (std::chrono::steady_clock::now() < rest_until_) throw Error(last_failure_);
  const auto start = thread_cpu_time();
  try {
    return LayoutSearch(pid_, watch).run();
  } catch (const VmmUnreadable&) {
    throw;
  } catch (const Error& error) {
    last_failure_ = error.what();
    rest_until_ = std::chrono::steady_clock::now() + kRestFactor * (thread_cpu_time() - start);
    throw;
  }
}

}  // namespace kvmprof::kvm
