#include "kvmprof/resolve/surroundings.h"

#include <algorithm>

#include "kvmprof/resolve/store/dso.h"

#include "stack_builder.h"
#include "x86/guest_addresses.h"
#include "x86/world_switch.h"

namespace kvmprof::resolve {

std::vector<ResolvedBranch> Surroundings::branches() const {
  std::vector<ResolvedBranch> branches;
  bool is_foreign = false;
  const auto place = [&](uint64_t address) {
    return find(address, is_foreign ? perfdata::CpuMode::Unknown : mode_of(address));
  };
  uint64_t reached = sample_.ip;
  perfdata::BranchCursor cursor(sample_, attr_);
  while (const auto branch = cursor.next()) {
    is_foreign = is_foreign || switches_world(branch->to, reached, perfdata::is_guest(sample_.mode),
                                              host_kernel_);
    branches.push_back({place(branch->from), place(branch->to), {branch->flags}});
    reached = branch->from;
  }
  return branches;
}

// A branch may cross between a program and its kernel, and the CPU does not tell the levels.
perfdata::CpuMode Surroundings::mode_of(uint64_t address) const {
  using enum perfdata::CpuMode;
  const bool in_program = spaces_.user.find(address) != nullptr;
  const bool in_kernel = spaces_.kernel.find(address) != nullptr;
  if (!perfdata::is_guest(sample_.mode)) return in_program ? User : in_kernel ? Kernel : Unknown;
  if (in_program && in_kernel) return sample_.mode;  // a VMM's own code, with --guest-code
  return in_program ? GuestUser : in_kernel ? GuestKernel : mode_by_address(address);
}

MappedAddress Surroundings::find(uint64_t address, perfdata::CpuMode mode) const {
  const FrameId frame = builder_.frame_at(address, mode, sample_, spaces_);
  const Dso* const dso = builder_.stacks().frames[frame].dso;
  if (!dso) return {address, frame};
  // Whatever a sink asks for, it may show.
  if (dso->is_out_of_focus()) dso->description().notes->open();
  const AddressSpace& space = perfdata::is_kernel(mode) ? spaces_.kernel : spaces_.user;
  return {address, frame, space.find(address)->range};
}

}  // namespace kvmprof::resolve
