#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "modules/module_layout.h"

namespace kvmprof::guest {

// Reads what a struct module points to. The guest chose each count, so all that one reader reads
// and keeps is paid from one allowance of bytes. Throws Error for what it cannot read or pay.
class ModuleReader {
 public:
  // Where in the module's memory the bytes of its build id lie.
  struct BuildIdNote {
    BuildId id;
    GuestVirtual address;
  };

  ModuleReader(const LinuxKernel& kernel, const ModuleLayout& layout)
      : kernel_(kernel), layout_(layout) {}

  // `module` is the bytes of a struct module.
  std::vector<GuestSymbol> symbols(Bytes module);
  BuildIdNote build_id_note(Bytes module);

  uint64_t spent() const { return spent_; }
  void spend(uint64_t bytes);

 private:
  ByteBuffer read(GuestVirtual address, uint64_t count, uint64_t item_size = 1);
  std::string read_name(GuestVirtual address);
  void mark_exported(Bytes module, std::vector<GuestSymbol>& symbols);

  const LinuxKernel& kernel_;
  const ModuleLayout& layout_;
  uint64_t spent_ = 0;
};

}  // namespace kvmprof::guest
