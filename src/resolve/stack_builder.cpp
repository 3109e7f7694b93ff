#include "stack_builder.h"

#include <linux/perf_event.h>

#include <ranges>

#include "kvmprof/base/prefetch.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

// perf drops chains with guest markers, so a guest's chain carries the host's.
std::optional<perfdata::CpuMode> mode_after(uint64_t marker, bool in_guest) {
  switch (marker) {
    case PERF_CONTEXT_HV:
      return perfdata::CpuMode::Hypervisor;
    case PERF_CONTEXT_KERNEL:
      return in_guest ? perfdata::CpuMode::GuestKernel : perfdata::CpuMode::Kernel;
    case PERF_CONTEXT_USER:
      return in_guest ? perfdata::CpuMode::GuestUser : perfdata::CpuMode::User;
    case PERF_CONTEXT_GUEST:
    case PERF_CONTEXT_GUEST_KERNEL:
      return perfdata::CpuMode::GuestKernel;
    case PERF_CONTEXT_GUEST_USER:
      return perfdata::CpuMode::GuestUser;
    default:
      return std::nullopt;
  }
}

}  // namespace

StackBuilder::Place StackBuilder::locate(const perfdata::Sample& sample,
                                         const AddressSpaces& spaces) const {
  const Mapping* const mapping = mapping_at(sample.ip, sample.mode, spaces);
  const uint64_t hash = mapping ? Frame{mapping->dso, mapping->dso_offset_of(sample.ip)}.hash()
                                : Frame{nullptr, sample.ip}.hash();
  stacks_.frames.prefetch(hash);
  prefetch_bytes(sample.callchain.at(0).rest());
  return {mapping, hash};
}

StackId StackBuilder::stack(const perfdata::Sample& sample, std::span<const uint64_t> unwound,
                            const AddressSpaces& spaces, FrameRole unwound_role) {
  read_callchain(sample);
  if (!unwound.empty()) {
    const perfdata::CpuMode user =
        perfdata::is_guest(sample.mode) ? perfdata::CpuMode::GuestUser : perfdata::CpuMode::User;
    std::erase_if(entries_, [&](const Entry& entry) { return entry.mode == user; });
    for (const uint64_t address : unwound) entries_.push_back({address, user, unwound_role});
    // An unwinder keeps to the limit by itself.
    if (unwound_role != FrameRole::Unwound && entries_.size() > max_depth_)
      entries_.resize(max_depth_);
  }
  if (entries_.empty() && perfdata::is_guest(sample.mode)) {
    entries_.push_back({sample.ip, sample.mode, FrameRole::Executing});
  }

  LastStack& last = last_stack_of(sample, spaces);
  const size_t depth = entries_.size();
  const size_t most_shared = std::min(depth, last.levels.size());
  size_t level = 0;
  while (level < most_shared && last.levels[level].first == entries_[depth - 1 - level]) ++level;
  StackId stack = level == 0 ? StackId::Empty : last.levels[level - 1].second;
  if (level < depth) last.levels.resize(depth);
  for (; level < depth; ++level) {
    const Entry& entry = entries_[depth - 1 - level];
    const FrameId top =
        level + 1 < depth
            ? caller(entry, sample, last)
            : frame(entry, mapping_at(entry.address, entry.mode, spaces), sample, last.holds_until);
    stack = stacks_.tops.intern({stack, top});
    last.levels[level] = {entry, stack};
  }
  return stack;
}

StackBuilder::LastStack& StackBuilder::last_stack_of(const perfdata::Sample& sample,
                                                     const AddressSpaces& spaces) {
  LastStack& last = last_stacks_[static_cast<uint32_t>(sample.tid) % last_stacks_.size()];
  if (last.view == 0 || !last.spaces.user.is_copy_of(spaces.user) ||
      !last.spaces.kernel.is_copy_of(spaces.kernel) || last.spaces.generated != spaces.generated ||
      last.pid != sample.pid || last.jit_revision != jit_.revision() ||
      sample.time >= last.holds_until) {
    last.spaces = spaces;
    last.pid = sample.pid;
    last.jit_revision = jit_.revision();
    last.holds_until = UINT64_MAX;
    last.view = ++views_;
    last.levels.clear();
    known_callers_.resize(kKnownCallers);
  }
  return last;
}

FrameId StackBuilder::caller(const Entry& entry, const perfdata::Sample& sample, LastStack& last) {
  const auto [address, mode, role] = entry;
  KnownCaller& known = known_callers_[hash_of(address + last.view) % kKnownCallers];
  if (known.address != address || known.view != last.view || known.mode != mode ||
      known.role != role) {
    known = {address, last.view, mode, role,
             frame(entry, mapping_at(address, mode, last.spaces), sample, last.holds_until)};
  }
  return known.frame;
}

void StackBuilder::read_callchain(const perfdata::Sample& sample) {
  entries_.clear();
  const bool in_guest = perfdata::is_guest(sample.mode);
  perfdata::CpuMode mode = in_guest ? perfdata::CpuMode::GuestUser : perfdata::CpuMode::User;
  FrameRole role = FrameRole::Executing;
  for (ByteReader chain = sample.callchain; !chain.at_end() && entries_.size() < max_depth_;) {
    const uint64_t address = chain.u64();
    if (address < PERF_CONTEXT_MAX) {
      Entry& entry = entries_.emplace_back();
      entry.address = address;
      entry.mode = mode;
      entry.role = role;
      // The kernel's chains also hold interrupted addresses, with nothing to tell them apart.
      if (!perfdata::is_kernel(mode)) role = FrameRole::Returning;
    } else if (const auto next = mode_after(address, in_guest)) {
      mode = *next;
      role = FrameRole::Executing;
    } else {
      entries_.clear();  // as perf does: a frame pointer has led into garbage
      return;
    }
  }
}

const Mapping* StackBuilder::mapping_at(uint64_t address, perfdata::CpuMode mode,
                                        const AddressSpaces& spaces) {
  if (perfdata::is_kernel(mode)) return spaces.kernel.find(address);
  if (mode != perfdata::CpuMode::User && mode != perfdata::CpuMode::GuestUser) return nullptr;
  const Mapping* const mapping = spaces.user.find(address);
  if (spaces.generated && mapping && mapping->dso->is_generated_in_guest()) {
    if (const Mapping* const named = spaces.generated->names.find(address)) return named;
  }
  return mapping;
}

FrameId StackBuilder::frame(Entry entry, const Mapping* mapping, const perfdata::Sample& sample,
                            uint64_t& holds_until) {
  if (mapping && mapping->tentative && !mapping->dso->symbol_at(entry.address)) mapping = nullptr;
  if (!mapping) return stacks_.frames.intern({nullptr, entry.address, entry.mode});
  if (mapping->may_be_generated) {
    const auto ask = [&](uint64_t address) {
      const HostJit::Found found = jit_.find(*mapping, address, sample.pid, sample.time);
      holds_until = std::min(holds_until, found.holds_until);
      return found.dso;
    };
    // A call may be the last instruction of its function.
    const Dso* const dso = ask(entry.address - (entry.role == FrameRole::Returning ? 1 : 0));
    if (dso) return stacks_.frames.intern({dso, entry.address, entry.mode, entry.role});
  }
  return stacks_.frames.intern(
      {mapping->dso, mapping->dso_offset_of(entry.address), entry.mode, entry.role});
}

}  // namespace kvmprof::resolve
