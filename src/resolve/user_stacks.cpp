#include "user_stacks.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

constexpr uint32_t kLargestCopy = 65528;
// A record ends at 64 KiB, so the kernel shortens the largest copies by what else the sample holds.
constexpr uint32_t kSurelyGranted = 60 << 10;
// Of all stacks. A few always end early, such as those taken during an exec.
constexpr double kPercentWorthANote = 5;

class MappedCode final : public unwind::CodeMap {
 public:
  explicit MappedCode(const AddressSpaces& spaces) : spaces_(spaces) {}

  std::optional<unwind::CodeRegion> find(uint64_t address) const override {
    const Mapping* mapping = spaces_.user.find(address);
    if (mapping == nullptr || mapping->dso->kind() == Dso::Kind::Memory) return std::nullopt;
    if (spaces_.generated && mapping->dso->is_generated_in_guest()) {
      mapping = spaces_.generated->instructions.find(address);
      // The next address may lie in a part of which there is a copy.
      if (mapping == nullptr) return unwind::CodeRegion{range_of(address, 1)};
    }
    return unwind::CodeRegion{mapping->range, FileOffset(mapping->dso_offset),
                              mapping->dso->call_frame_info()};
  }

 private:
  const AddressSpaces& spaces_;
};

bool has_failed(unwind::StopReason reason) {
  return reason != unwind::StopReason::Complete && reason != unwind::StopReason::StackCut &&
         reason != unwind::StopReason::DepthLimit;
}

// Where the guest's file at this address was looked for, if the whole of it was not found.
std::optional<Dso::Sought> lacking_guest_file(const AddressSpace& space, uint64_t address) {
  const Mapping* const mapping = space.find(address);
  if (mapping == nullptr || mapping->dso->kind() != Dso::Kind::File) return std::nullopt;
  const Dso::Description& file = mapping->dso->description();
  if (!file.in_guest_program || !file.path->starts_with('/') || mapping->dso->has_whole_file())
    return std::nullopt;
  return file.sought;
}

// A recording that does not say is taken to be from a machine like this one.
bool is_x86(std::string_view arch) {
  return arch.empty() || arch == "amd64" || arch.starts_with("x86") ||
         (arch.starts_with('i') && arch.ends_with("86"));
}

}  // namespace

UserStacks::UserStacks(const perfdata::Metadata& metadata, const ResolverSettings& settings,
                       size_t workers, Diagnostics& diagnostics)
    : kind_(settings.unwinder),
      max_frames_(settings.max_stack),
      enabled_(settings.stacks),
      vms_of_interest_(settings.kernel_files.vms_of_interest),
      workers_(workers) {
  for (const perfdata::Event& event : metadata.events) {
    if (has_stack_copies(event.attr))
      copy_size_ = std::max(copy_size_, event.attr.sample_stack_user);
  }
  if (is_x86(metadata.arch)) return;
  enabled_ = false;
  if (copy_size_ > 0) diagnostics.count(kForeignStacks, printable(metadata.arch));
}

bool UserStacks::has_stack_copies(const perfdata::Attr& attr) const {
  constexpr uint64_t kNeeded =
      PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  return enabled_ && (attr.sample_type & kNeeded) == kNeeded;
}

void UserStacks::unwind(const perfdata::Sample& sample, const perfdata::Attr& attr,
                        MachineId machine, const AddressSpaces& spaces, size_t worker,
                        std::vector<uint64_t>& addresses) {
  auto& [unwinder, stops, lacking_file] = workers_[worker];
  if (!unwinder) unwinder = unwind::make_unwinder(kind_);
  unwind::StopReason reason = unwind::StopReason::Unreadable;
  if (const auto registers = unwind::X86Registers::from_sample(
          sample.user_abi, attr.sample_regs_user, sample.user_registers)) {
    // The kernel fills less than was asked for when it meets the end of the stack.
    const bool is_full =
        sample.user_stack.size() >= std::min(attr.sample_stack_user, kSurelyGranted);
    unwind::StackCopy memory(registers->sp(), sample.user_stack, is_full);
    reason = unwinder->unwind(*registers, memory, MappedCode(spaces), max_frames_, addresses);
  }
  ++stops[static_cast<size_t>(reason)];
  if (!has_failed(reason) || addresses.empty()) return;
  const std::optional<Dso::Sought> sought = lacking_guest_file(spaces.user, addresses.back());
  if (sought && sought != Dso::Sought::InVain) ++lacking_file[{machine, *sought}];
}

void UserStacks::forget_rules() {
  for (Worker& worker : workers_) worker.unwinder.reset();
}

unwind::StopCounts UserStacks::stops() const {
  unwind::StopCounts sum{};
  for (const Worker& worker : workers_) {
    std::ranges::transform(sum, worker.stops, sum.begin(), std::plus());
  }
  return sum;
}

void UserStacks::note_unfinished(std::span<const RecordedVm* const> vms,
                                 Diagnostics& diagnostics) const {
  const unwind::StopCounts counts = stops();
  const auto count = [&](unwind::StopReason reason) { return counts[static_cast<size_t>(reason)]; };
  const uint64_t total = std::accumulate(counts.begin(), counts.end(), uint64_t{0});
  const uint64_t cut = count(unwind::StopReason::StackCut);
  uint64_t failed =
      total - cut - count(unwind::StopReason::Complete) - count(unwind::StopReason::DepthLimit);
  std::set<MachineId> ignored;
  for (const RecordedVm* const vm : vms) {
    const auto selects = [&](const VmSelector& selector) { return selector.selects(*vm); };
    if (!vms_of_interest_.empty() && std::ranges::none_of(vms_of_interest_, selects))
      ignored.insert(vm->id);
  }
  std::map<Dso::Sought, uint64_t> lacking;
  for (const Worker& worker : workers_) {
    for (const auto& [place, stacks] : worker.lacking_file) {
      failed -= stacks;
      if (!ignored.contains(place.first)) lacking[place.second] += stacks;
    }
  }
  const auto note = [&](const auto& counter, uint64_t stacks, auto... facts) {
    const double share = percent(stacks, total);
    if (share >= kPercentWorthANote) diagnostics.count(counter, share, facts...);
  };
  copy_size_ < kSurelyGranted
      ? note(kStacksCut, cut, copy_size_, std::min(4 * copy_size_, kLargestCopy))
      : note(kStacksCutAtLimit, cut, copy_size_);
  note(kStacksLackGuestFile, lacking[Dso::Sought::OnHost]);
  note(kStacksNotInRoot, lacking[Dso::Sought::AlsoInRoots]);
  note(kStacksUnfinished, failed);
}

}  // namespace kvmprof::resolve
