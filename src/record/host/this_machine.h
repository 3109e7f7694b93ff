// What the recorder learns of the host from /proc, /sys and bpf().
#pragma once

#include <map>
#include <string>

#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "collect/record_sink.h"

namespace kvmprof::record {

// Fills in the header features that describe the machine: its names, CPUs, caches, memory and PMUs.
// Those that describe the run (events, command line, version, clocks, build ids) stay as they are.
// `root` holds proc/ and sys/.
void describe_this_machine(perfdata::Metadata& metadata, const std::string& root = "");

struct HostKernel {
  ksyms::KernelFacts facts;  // its text is empty when the kernel hides its addresses from this user
  std::map<std::string, std::string> module_paths;  // by name
  std::string uncached_kallsyms;                    // for a cache that lacks this boot's
};

// Zero when the kernel hides its addresses from this user.
uint64_t read_kernel_text_start();

HostKernel read_host_kernel(const symbols::BuildIdCache& cache, const std::string& release,
                            bool fills_cache);

// The extension with the running kernel's symbols. Empty when it hides its addresses from this
// user.
ByteBuffer encode_host_symbols();

// Writes a KSYMBOL record, named as in kallsyms, for each function of the BPF programs that are
// already loaded. Only root can list them. The programs are also at the end of /proc/kallsyms, but
// the kernel takes a tenth of a second to get there.
void synthesize_bpf_programs(RecordSink& sink);

}  // namespace kvmprof::record
