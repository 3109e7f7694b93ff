// Reads the files that the user named.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {

// Takes a kallsyms, a System.map or a vmlinux, whichever it is. Gives nothing for /dev/null.
std::optional<KernelSymbols> read_kernel_file(const std::string& path);

// Leaves out, with a note, each vmlinux that has code and a build id but no names.
KernelFiles without_stripped_vmlinuxes(KernelFiles files, Diagnostics& diagnostics);

// From the most to the least trusted.
enum class GuestSource : uint8_t { BoundFile, Mount, UnboundFile, Recording, Installed };

struct GuestCandidate {
  GuestSource source = GuestSource::UnboundFile;
  std::string vm;  // empty when offered to all
  KernelSymbols symbols;
};

struct GuestFiles {
  std::vector<GuestCandidate> candidates;
  std::vector<std::string> silenced;  // the VMs that were given /dev/null; "" stands for all
};

GuestFiles read_guest_files(const KernelFiles& files, Diagnostics& diagnostics);

}  // namespace kvmprof::ksyms
