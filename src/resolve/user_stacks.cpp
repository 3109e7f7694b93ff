#include "user_stacks.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/prefetch.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/header/architecture.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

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

// A guest's file is to blame only if the whole of it could still be found, and would tell more.
StackEnd end_of_failed(unwind::StopReason reason, const Mapping* last) {
  if (last == nullptr || last->dso->kind() != Dso::Kind::File) return StackEnd::Failed;
  const Dso& dso = *last->dso;
  const Dso::Description& file = dso.description();
  if (!file.in_guest_program || !file.path->starts_with('/') || dso.has_whole_file() ||
      file.sought == Dso::Sought::InVain)
    return StackEnd::Failed;
  const bool has_excerpt = dso.binary() && dso.binary()->is_excerpt();
  if (has_excerpt && reason != unwind::StopReason::NoUnwindInfo) return StackEnd::Failed;
  if (file.sought == Dso::Sought::AlsoInRoots) return StackEnd::InFileThatRootsLack;
  return has_excerpt ? StackEnd::BeyondExcerpt : StackEnd::InUnfoundFile;
}

}  // namespace

UserStacks::UserStacks(const perfdata::Metadata& metadata, const ResolverSettings& settings,
                       size_t workers, Diagnostics& diagnostics)
    : kind_(settings.unwinder),
      max_frames_(settings.max_stack),
      enabled_(settings.stacks),
      workers_(workers) {
  for (const perfdata::Event& event : metadata.events) {
    if (has_stack_copies(event.attr))
      copy_size_ = std::max(copy_size_, event.attr.sample_stack_user);
  }
  if (perfdata::is_x86(metadata.arch)) return;
  enabled_ = false;
  if (copy_size_ > 0) diagnostics.count(kForeignStacks, printable(metadata.arch));
}

bool UserStacks::has_stack_copies(const perfdata::Attr& attr) const {
  constexpr uint64_t kNeeded =
      PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  return enabled_ && (attr.sample_type & kNeeded) == kNeeded;
}

void UserStacks::prefetch(const perfdata::Sample& sample) {
  constexpr size_t kUsuallyRead = 3072;
  prefetch_bytes(sample.user_registers.at(0).rest());
  prefetch_bytes(sample.user_stack.first(std::min(sample.user_stack.size(), kUsuallyRead)));
}

StackEnd UserStacks::unwind(const perfdata::Sample& sample, const perfdata::Attr& attr,
                            const AddressSpaces& spaces, size_t worker,
                            std::vector<uint64_t>& addresses) {
  auto& [unwinder, stops] = workers_[worker];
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
  using enum unwind::StopReason;
  if (reason == Complete || reason == DepthLimit) return StackEnd::Whole;
  if (reason == StackCut) return StackEnd::Cut;
  return end_of_failed(reason, addresses.empty() ? nullptr : spaces.user.find(addresses.back()));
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

}  // namespace kvmprof::resolve
