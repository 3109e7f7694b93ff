#pragma once

#include <map>
#include <string>

#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::record {

struct HostKernel {
  ksyms::KernelFacts facts;  // its text is empty when the kernel hides its addresses from this user
  std::map<std::string, std::string> module_paths;  // by name
  std::string uncached_kallsyms;                    // empty when the cache has this boot's
};

// Zero when the kernel hides its addresses from this user.
uint64_t read_kernel_text_start();

HostKernel read_host_kernel(const symbols::BuildIdCache& cache, const std::string& release);

}  // namespace kvmprof::record
