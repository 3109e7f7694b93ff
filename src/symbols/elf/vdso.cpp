#include "kvmprof/symbols/elf/vdso.h"

#include <link.h>
#include <sys/auxv.h>

namespace kvmprof::symbols {

Bytes own_vdso() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the address as a number
  const auto* const header = reinterpret_cast<const ElfW(Ehdr)*>(getauxval(AT_SYSINFO_EHDR));
  if (header == nullptr) return {};
  // The whole file is mapped, and its section headers come last.
  return {reinterpret_cast<const std::byte*>(header),
          header->e_shoff + (size_t{header->e_shnum} * header->e_shentsize)};
}

}  // namespace kvmprof::symbols
