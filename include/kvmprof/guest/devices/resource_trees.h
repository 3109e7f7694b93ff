// What a Linux guest shows in /proc/ioports and /proc/iomem.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct KernelResource {
  uint64_t first = 0;
  uint64_t last = 0;
  std::string name;

  bool operator==(const KernelResource&) const = default;
};

// Needs neither BTF nor symbols for data.
class ResourceTrees {
 public:
  // Each entry precedes those within it.
  struct Listing {
    std::vector<KernelResource> ports;
    std::vector<KernelResource> memory;

    bool operator==(const Listing&) const = default;
  };

  explicit ResourceTrees(std::shared_ptr<const LinuxKernel> kernel);

  // Nothing when a tree was not found, is damaged or too large, or changed while it was read.
  std::optional<Listing> read() const;

 private:
  struct Roots {
    GuestVirtual ports, memory;
    uint32_t address_size = 0;
  };

  std::optional<Roots> find_roots(uint32_t address_size) const;

  std::shared_ptr<const LinuxKernel> kernel_;
  std::optional<Roots> roots_;
};

}  // namespace kvmprof::guest
