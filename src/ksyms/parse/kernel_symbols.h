// The symbols of one kernel and its modules, at the addresses that their file gives.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::ksyms {

constexpr uint64_t kKernelPageSize = 4096;
constexpr size_t kMaxModules = 4096;

// Symbols of the linker script. Each is zero when the file lacks it.
struct SectionBounds {
  uint64_t text = 0;
  uint64_t stext = 0;
  uint64_t etext = 0;
  uint64_t edata = 0;
  uint64_t sinittext = 0;
  uint64_t einittext = 0;

  // Null for any other name.
  uint64_t* named(std::string_view name);
  uint64_t address_of(std::string_view name) const;
};

struct ModuleSymbols {
  std::string name;
  AddressRange code;   // from its first function to the end of its last
  AddressRange range;  // as in /proc/modules; empty when unknown
  BuildId build_id;
  std::shared_ptr<const symbols::SymbolTable> table;  // none when only /proc/modules lists it
};

struct KernelSymbols {
  std::string origin;  // what notes call it
  BuildId build_id;
  SectionBounds bounds;
  AddressRange text;
  AddressRange extent;  // with the init text
  std::shared_ptr<const symbols::SymbolTable> table;
  std::shared_ptr<const symbols::Binary> binary;  // of a vmlinux
  std::vector<ModuleSymbols> modules;
  std::shared_ptr<const std::string> source;  // in the form of kallsyms

  // Takes the ranges and build ids from a /proc/modules, unless it is of another boot.
  bool add_module_list(const std::vector<KernelModule>& listed);
  // Whether the functions lie alike in both, wherever each kernel was loaded.
  bool is_same_kernel(const KernelSymbols& other) const;
};

// Whether the functions of two kernels begin at the same addresses, once both are shifted.
bool lie_alike(const symbols::PlacedSymbols& one, const symbols::PlacedSymbols& other);

// Reads kallsyms or System.map. Fails, naming `origin` and the cause, when it has no usable symbol.
KernelSymbols parse_kallsyms(std::string text, std::string origin);

// Fails, naming `origin` and the cause, for a file that is stripped or is no kernel.
KernelSymbols read_vmlinux(const std::shared_ptr<const symbols::ElfFile>& elf, std::string origin);

// The functions of a .ko that was loaded at `base`.
symbols::PlacedSymbols read_module_object(const std::shared_ptr<const symbols::ElfFile>& elf,
                                          uint64_t base);

}  // namespace kvmprof::ksyms
