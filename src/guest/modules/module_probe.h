// The layout of struct module in a kernel without BTF, worked out from the modules themselves.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "modules/module_layout.h"

namespace kvmprof::guest {

struct ProbedLayout {
  ModuleLayout layout;
  std::vector<std::string> unknown;  // what modules seem to have, but in no place that is certain
};

// The state, the link and the name, with which the struct begins unless it is randomized. That is
// enough to walk the list, but only a probe confirms it.
ModuleLayout start_of_module_layout(size_t word_size);

// The bytes that a probe looks at: the struct, whose size is not known, and some of what follows.
ByteBuffer read_probed_bytes(const LinuxKernel& kernel, GuestVirtual module);

// `modules` are the addresses of the structs. A member is placed only where all of the probed
// modules agree, and nowhere else would do. Throws Error when that fails for the names, the text or
// the symbols.
ProbedLayout probe_module_layout(const LinuxKernel& kernel, std::span<const GuestVirtual> modules);

}  // namespace kvmprof::guest
