#pragma once

#include <cstdint>
#include <vector>

#include "kvmprof/guest/kernel/kernel_types.h"

namespace kvmprof::guest {

// Where one kernel keeps what is known of a module. Fields are of struct module unless grouped
// under another; those that its configuration leaves out have no size, and read as zero.
struct ModuleLayout {
  // From `base` + `start` to `base` + `end`.
  struct Region {
    Range<GuestVirtual> in(Bytes module) const {
      const GuestVirtual address(base.value_in(module));
      return {address + start.value_in(module), address + end.value_in(module)};
    }

    KernelField base, start, end;
  };

  // A struct kernel_symbol.
  struct Export {
    // Where `field` points to, of an entry that lies at `address`.
    GuestVirtual target(KernelField field, GuestVirtual address, Bytes entry) const {
      const uint64_t stored = field.value_in(entry);
      if (!relative) return GuestVirtual(stored);
      return address + field.offset + static_cast<uint64_t>(static_cast<int32_t>(stored));
    }

    uint32_t size = 0;
    bool relative = false;  // each field is a distance from itself
    KernelField value, name;
  };

  ModuleLayout() = default;
  // Throws Error when something is missing that all kernels have.
  explicit ModuleLayout(const KernelTypes& types);

  // Sets `identity`, once the other fields are known. The module's node in sysfs is new with each
  // load, which tells two builds apart that have no build id.
  void identify_by(KernelField core_symbols, KernelField sysfs_node);

  uint32_t size = 0;
  KernelField next, name, state, taints;
  uint64_t coming = 0, going = 0, unformed = 0;  // values of `state`

  Region text, init_text, read_only;
  std::vector<KernelField> part_sizes;
  KernelField build_id;
  KernelField orc_count, orc_addresses, orc_rows;

  KernelField symbol_table;  // points to a struct mod_kallsyms
  struct {
    uint32_t size = 0;
    KernelField symbols, count, strings, types;
  } table;

  KernelField exports, export_count;
  Export exported;

  KernelField references, users, init, exit;
  struct {
    KernelField next, user;
  } use;

  struct {
    uint32_t size = 0;
    KernelField letter;
  } taint;

  // While these read the same it is the same load of the module, with the same symbols.
  std::vector<KernelField> identity;

 private:
  void find_regions(const KernelTypes& types);
  void find_symbols(const KernelTypes& types);
};

}  // namespace kvmprof::guest
