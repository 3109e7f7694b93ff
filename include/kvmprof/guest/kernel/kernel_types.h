// The layout of a guest kernel's structures, from the BTF in its memory.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

struct KernelField {
  // `object` is the bytes of the whole struct. A field that lies outside them gives nothing.
  Bytes bytes_in(Bytes object) const { return ByteReader(object).at(offset).bytes(size); }
  uint64_t value_in(Bytes object) const { return ByteReader(bytes_in(object)).word(size); }

  uint32_t offset = 0;
  uint32_t size = 0;
};

// The guest chose these numbers. A field lies within its struct and a struct is at most
// kMaxStructSize long; nothing else is checked.
class KernelTypes {
 public:
  static constexpr uint32_t kMaxStructSize = 1 << 20;

  // Throws Error when the kernel has no BTF, or it is damaged.
  explicit KernelTypes(const LinuxKernel& kernel);
  // Those of the host's own kernel and one of its modules, from a folder such as /sys/kernel/btf.
  KernelTypes(const std::string& folder, const std::string& module);

  // `path` is as in C, such as "arch.num_orcs". Bit fields are not found.
  std::optional<KernelField> find_field(std::string_view structure, std::string_view path) const;
  std::optional<uint32_t> find_size(std::string_view structure) const;
  std::optional<int64_t> find_enumerator(std::string_view name) const;
  // The variable's distance from the first per-CPU variable.
  std::optional<GuestVirtual> find_per_cpu_variable(std::string_view name) const;
  // The first of `paths` that the kernel has. With none it has no size, and reads as zero.
  KernelField any_field(std::string_view structure,
                        std::initializer_list<std::string_view> paths) const;

  // For what every kernel has. Each throws Error, naming what is missing.
  KernelField field(std::string_view structure, std::string_view path) const;
  uint32_t size(std::string_view structure) const;
  int64_t enumerator(std::string_view name) const;

 private:
  std::shared_ptr<const TypeIndex> index_;
};

}  // namespace kvmprof::guest
