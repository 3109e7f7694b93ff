// The options that say where symbols are, shared by every command that has them.
#pragma once

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

namespace kvmprof::cli {

void declare_guest_options(Options& options, ksyms::KernelFiles& files, bool& guest_code);
void declare_guest_mount(Options& options, ksyms::KernelFiles& files);
// For the commands that read a guest's programs, which `record` does not.
void declare_guest_roots(Options& options, ksyms::KernelFiles& files);

}  // namespace kvmprof::cli
