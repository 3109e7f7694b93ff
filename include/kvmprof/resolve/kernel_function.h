#pragma once

#include "kvmprof/perfdata/tracepoints/tracepoints.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {

// Names an address in a tracepoint's fields. `kernel` may be null.
inline std::optional<perfdata::KernelFunction> kernel_function_at(const AddressSpace* kernel,
                                                                  uint64_t address) {
  const Mapping* const mapping = kernel ? kernel->find(address) : nullptr;
  const auto hit =
      mapping ? mapping->dso->symbol_at(mapping->dso_offset_of(address)) : std::nullopt;
  if (!hit) return std::nullopt;
  return perfdata::KernelFunction{hit->symbol->name(), address - hit->offset};
}

}  // namespace kvmprof::resolve
