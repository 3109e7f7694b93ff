#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/guest/modules/modules.h"

#include "memory/memory_fingerprint.h"
#include "modules/module_layout.h"
#include "modules/module_reader.h"

namespace kvmprof::guest {

constexpr size_t kMaxGuestModules = 4096;

// A copy of one struct module.
struct ListedModule {
  GuestVirtual address;
  ByteBuffer bytes;
};

// A kernel's list of modules, which is read without the kernel's lock and may change meanwhile.
class ModuleList {
 public:
  // Gives nothing, and says why, when the list cannot be found.
  static std::unique_ptr<ModuleList> open(const LinuxKernel& kernel, Diagnostics& diagnostics);
  ModuleList(const LinuxKernel& kernel, GuestVirtual head, Diagnostics& diagnostics);

  // Without BTF, each walk may add to it.
  const ModuleLayout& layout() const { return layout_; }

  // The modules that /proc/modules would show.
  std::vector<ListedModule> walk();

  // A module that has not changed since the last call is the same object as then.
  const GuestModules& modules();

 private:
  struct Load {
    ListedModule listed;
    ModuleReader::BuildIdNote note;
    uint64_t cost = 0;
    std::shared_ptr<const GuestModule> module;
  };

  std::vector<ListedModule> walk_until_steady();
  bool probe(const std::vector<ListedModule>& listed);
  bool walk_once(std::vector<ListedModule>& listed);
  void reload();
  bool is_same(const ListedModule& a, Bytes b) const;
  bool is_current(const Load& load, const ListedModule& listed) const;
  std::optional<Load> load(const ListedModule& listed, ModuleReader& reader);

  const LinuxKernel& kernel_;
  Diagnostics& diagnostics_;
  GuestVirtual head_;
  ModuleLayout layout_;
  std::string why_probed_;  // empty when the layout is that of the BTF
  bool knows_layout_ = false;
  MemoryFingerprint fingerprint_;  // of all that the last walk and `loads_` rest on
  std::vector<Load> loads_;
  GuestModules modules_;
  bool loaded_ = false;
  bool told_of_damage_ = false;
};

}  // namespace kvmprof::guest
