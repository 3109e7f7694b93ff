#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_resolver.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::resolve {

// Unwinds the copies of user stacks that `--call-graph dwarf` puts into samples.
class UserStacks {
 public:
  UserStacks(const perfdata::Metadata& metadata, const ResolverSettings& settings, size_t workers,
             Diagnostics& diagnostics);

  bool can_unwind(const perfdata::Sample& sample, const perfdata::Attr& attr) const {
    return sample.user_abi != 0 && has_stack_copies(attr);
  }

  // Workers may call this at the same time, each with its own number.
  void unwind(const perfdata::Sample& sample, const perfdata::Attr& attr, MachineId machine,
              const AddressSpaces& spaces, size_t worker, std::vector<uint64_t>& addresses);

  // An unwinder remembers rules by the address of their Dso, which another may get.
  void forget_rules();

  unwind::StopCounts stops() const;
  // Asks for the files of the guests of interest alone.
  void note_unfinished(std::span<const RecordedVm* const> vms, Diagnostics& diagnostics) const;

 private:
  // On a cache line of its own.
  struct alignas(64) Worker {
    std::unique_ptr<unwind::Unwinder> unwinder;
    unwind::StopCounts stops{};
    // Of the stacks that failed, those that end in a guest's file that was not found.
    std::map<std::pair<MachineId, Dso::Sought>, uint64_t> lacking_file;
  };

  bool has_stack_copies(const perfdata::Attr& attr) const;

  unwind::UnwinderKind kind_;
  size_t max_frames_;
  bool enabled_;
  VmSelectors vms_of_interest_;
  uint32_t copy_size_ = 0;  // the largest that any event asks for
  std::vector<Worker> workers_;
};

}  // namespace kvmprof::resolve
