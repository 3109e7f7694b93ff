#pragma once

#include <memory>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_resolver.h"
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
  void unwind(const perfdata::Sample& sample, const perfdata::Attr& attr,
              const AddressSpaces& spaces, size_t worker, std::vector<uint64_t>& addresses);

  // An unwinder remembers rules by the address of their Dso, which another may get.
  void forget_rules();

  unwind::StopCounts stops() const;
  void note_unfinished(Diagnostics& diagnostics) const;

 private:
  // On a cache line of its own.
  struct alignas(64) Worker {
    std::unique_ptr<unwind::Unwinder> unwinder;
    unwind::StopCounts stops{};
    uint64_t lacking_guest_file = 0;  // among the stacks that failed
  };

  bool has_stack_copies(const perfdata::Attr& attr) const;

  unwind::UnwinderKind kind_;
  size_t max_frames_;
  bool enabled_;
  uint32_t copy_size_ = 0;  // the largest that any event asks for
  std::vector<Worker> workers_;
};

}  // namespace kvmprof::resolve
