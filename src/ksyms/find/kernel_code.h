#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/symbols/elf/elf_file.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Finds the vmlinux or .ko that holds the instructions of a kernel whose names are known.
class KernelCodeFinder {
 public:
  // Opens no file before find() needs it.
  KernelCodeFinder(const KernelFiles& files, symbols::SearchPaths paths);

  KernelCode find(const KernelCodeQuery& query);

 private:
  struct Vmlinux {
    std::string origin;
    std::shared_ptr<const symbols::Binary> binary;
    std::optional<KernelSymbols> symbols;  // none when it is stripped
  };

  struct GivenFile {
    GuestPath named;
    bool for_guests = false;
    std::optional<Vmlinux> opened;
  };

  static Vmlinux read(const std::shared_ptr<const symbols::ElfFile>& file, std::string origin);
  static KernelCode place(const Vmlinux& vmlinux, const KernelCodeQuery& query);
  const Vmlinux& installed(const BuildId& id);
  KernelCode find_kernel(const KernelCodeQuery& query);
  KernelCode find_module(const KernelCodeQuery& query) const;

  symbols::SearchPaths paths_;
  bool seeks_host_vmlinux_;
  std::vector<GivenFile> given_;
  std::map<BuildId, Vmlinux> installed_;  // many VMs run one kernel, and share its DWARF
};

}  // namespace kvmprof::ksyms
