#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/unwind/x86/live_stack.h"

namespace kvmprof::guest {

// The code of a guest's kernel and modules, with all of it that unwinding them will ask for.
class LinuxCode {
 public:
  // The kernel, or one module.
  struct Part {
    std::shared_ptr<const GuestModule> module;
    Range<GuestVirtual> text;
    std::optional<unwind::OrcTable> orc;
    ByteBuffer copy;  // of `text`, for scanning, which looks at dozens of places for each stack
  };

  // Throws Error when `choice` cannot be met.
  LinuxCode(std::shared_ptr<const LinuxKernel> kernel, const GuestModules& modules,
            GuestUnwind choice, const LinuxCode* earlier);

  const LinuxKernel& kernel() const { return *kernel_; }
  GuestUnwind method() const { return method_; }
  const unwind::LinuxEntryCode& entry_code() const { return entry_code_; }
  const Part* part_at(GuestVirtual address) const;
  // By the symbols. Nothing for a function's cold part, which runs in that function's frame.
  std::optional<GuestVirtual> function_start(GuestVirtual address) const;

 private:
  struct Extent {
    Range<GuestVirtual> range;
    std::shared_ptr<const Part> part;
  };

  void read_kernel();
  void add_modules(const GuestModules& modules, const LinuxCode* earlier);
  Part read_module(const std::shared_ptr<const GuestModule>& module, bool with_contents) const;
  const Extent* extent_at(GuestVirtual address) const;

  std::shared_ptr<const LinuxKernel> kernel_;
  GuestUnwind choice_;
  GuestUnwind method_;
  unwind::LinuxEntryCode entry_code_;
  std::shared_ptr<const Part> image_;
  std::vector<Extent> modules_;  // by rising address
};

}  // namespace kvmprof::guest
