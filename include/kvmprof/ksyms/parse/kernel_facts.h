// What is known of a kernel that ran, and how /proc and /sys tell it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/symbols/elf/symbol_table.h"

namespace kvmprof::ksyms {

struct KernelModule {
  std::string name;  // as in /proc/modules
  AddressRange range;
  BuildId build_id;
  symbols::PlacedSymbols symbols;  // from a kallsyms
  bool confirmed = false;          // whether a build id ties `symbols` to this module
  std::string path;                // of its file, if the recording tells
};

// What a recording offers about one kernel. Any of it may be missing.
struct KernelFacts {
  std::string release;
  BuildId build_id;
  AddressRange text;
  std::string reference_symbol;  // such as "_text"
  uint64_t reference_address = 0;
  std::vector<KernelModule> modules;  // without symbols
};

// The names and ranges in the text of /proc/modules, by address. A range starts at zero when the
// kernel hid its address.
std::vector<KernelModule> parse_modules(std::string_view text);

// The address of one symbol of the kernel proper, without parsing the rest of the text. It is zero
// when the kernel hid it.
std::optional<uint64_t> find_kallsyms_address(std::string_view kallsyms, std::string_view name);

// The same lines with `shift` added to each address, and with `module` in the last column.
std::string move_kallsyms(std::string_view kallsyms, uint64_t shift, std::string_view module);

// From /sys under `root`; an empty root gives those of the running kernel.
BuildId kernel_build_id(const std::string& root = {});
BuildId module_build_id(const std::string& module, const std::string& root = {});

// The functions in a text of /proc/kallsyms, without those of modules. None when it has none.
symbols::PlacedSymbols read_kallsyms_symbols(std::string text);

}  // namespace kvmprof::ksyms
