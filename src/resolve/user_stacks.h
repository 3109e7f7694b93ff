#pragma once

#include <memory>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_resolver.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::resolve {

// How the unwinding of a stack ended, by what a user could do about it.
enum class StackEnd : uint8_t {
  NotUnwound,
  Whole,  // or as deep as was asked for
  Cut,
  InUnfoundFile,  // this and the next two are in a guest's file
  BeyondExcerpt,
  InFileThatRootsLack,
  Failed,
};

constexpr size_t kStackEnds = static_cast<size_t>(StackEnd::Failed) + 1;

// Unwinds the copies of user stacks that `--call-graph dwarf` puts into samples.
class UserStacks {
 public:
  // A record ends at 64 KiB, so the kernel shortens the largest copies by what else the sample
  // holds.
  static constexpr uint32_t kSurelyGranted = 60 << 10;

  UserStacks(const perfdata::Metadata& metadata, const ResolverSettings& settings, size_t workers,
             Diagnostics& diagnostics);

  bool can_unwind(const perfdata::Sample& sample, const perfdata::Attr& attr) const {
    return sample.user_abi != 0 && has_stack_copies(attr);
  }

  // For the sample that is to be unwound next. Another CPU has read its bytes.
  static void prefetch(const perfdata::Sample& sample);

  // Workers may call this at the same time, each with its own number.
  StackEnd unwind(const perfdata::Sample& sample, const perfdata::Attr& attr,
                  const AddressSpaces& spaces, size_t worker, std::vector<uint64_t>& addresses);

  // An unwinder remembers rules by the address of their Dso, which another may get.
  void forget_rules();

  unwind::StopCounts stops() const;
  uint32_t copy_size() const { return copy_size_; }

 private:
  // On a cache line of its own.
  struct alignas(64) Worker {
    std::unique_ptr<unwind::Unwinder> unwinder;
    unwind::StopCounts stops{};
  };

  bool has_stack_copies(const perfdata::Attr& attr) const;

  unwind::UnwinderKind kind_;
  size_t max_frames_;
  bool enabled_;
  uint32_t copy_size_ = 0;  // the largest that any event asks for
  std::vector<Worker> workers_;
};

}  // namespace kvmprof::resolve
